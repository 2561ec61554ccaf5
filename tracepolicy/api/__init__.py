"""This package is the Python API for recorded traces. Each function has a file, with the report that it returns."""
