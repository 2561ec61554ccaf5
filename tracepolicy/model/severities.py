"""These are the severities that a rule may have, which its findings and their pages take on."""

SEVERITIES = ("critical", "high", "medium", "low")  # worst first
