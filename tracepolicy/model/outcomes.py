"""These names mark a call that was allowed and of which nobody has said how it ended."""

UNKNOWN = "unknown"  # as a call's outcome, and as the value of `OUTCOME`
OUTCOME = "tracepolicy.outcome"  # the attribute
# The instrumentation scope of the spans that a sidecar records in a client's place. The client's own replaces one.
RECORDED_SCOPE = "tracepolicy.sidecar"
MCP_METHOD = "mcp.method.name"
