"""This package runs DuckDB, and writes the SQL for selectors and look backs that signals and rules share."""
