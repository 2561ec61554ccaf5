"""The Python API for recorded traces: a file for each function, with the report that it returns."""
