"""The `require_approval` verb demands that a person approved this very action, recently and once."""
