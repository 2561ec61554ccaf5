"""These modules write the hook and the telemetry settings into an agent's files, and take them out again."""
