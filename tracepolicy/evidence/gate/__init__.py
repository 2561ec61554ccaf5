"""These modules decide whether the traces of a release meet the policy's gates."""
