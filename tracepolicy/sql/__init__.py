"""DuckDB, and the SQL for selectors and look backs, which signals and rules share."""
