"""These modules join a coding agent's log records and spans into calls, model calls and prompts."""
