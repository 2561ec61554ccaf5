"""The `limit` verb demands that a running count, total or duration stays at or below a maximum."""
