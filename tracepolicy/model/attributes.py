"""These are the names of the span attributes that the SDK writes. docs/sdk.md says what each means."""

OPERATION = "gen_ai.operation.name"
TOOL = "gen_ai.tool.name"
CALL_ID = "gen_ai.tool.call.id"
ARGUMENTS = "gen_ai.tool.call.arguments"
RESULT = "gen_ai.tool.call.result"
ERROR_TYPE = "error.type"

CONVERSATION = "gen_ai.conversation.id"
AGENT = "gen_ai.agent.name"
USER = "user.id"
TENANT = "tenant.id"
SCENARIO = "test.case.name"

# These are attributes of the resource.
SERVICE = "service.name"
SERVICE_VERSION = "service.version"
ENVIRONMENT = "deployment.environment.name"
WORKSPACE = "tracepolicy.workspace"  # of a resource: the folder that a coding agent was started in
UNNAMED_SERVICE = "unknown_service"  # what OpenTelemetry's SDKs call a service that was given no name

EVENT = "tracepolicy.event"
BLOCKED_BY = "tracepolicy.blocked_by"
REASON = "tracepolicy.reason"
DUPLICATE = "tracepolicy.duplicate"
DIGEST = "tracepolicy.arguments.digest"
DECISION = "tracepolicy.approval.decision"
APPROVER = "tracepolicy.approval.approver"
ROLE = "tracepolicy.approval.role"
METHOD = "tracepolicy.approval.method"
SIGNATURE = "tracepolicy.approval.signature"
GUARD_DECISION = "tracepolicy.guard.decision"
GUARD_RULES = "tracepolicy.guard.rules"
UNTIMED = "tracepolicy.untimed"  # true on a record whose times were made up, because its format has none

# This is not the conversation's own key, under which some frameworks carry an id that they made up.
EPISODE_BAGGAGE = "tracepolicy.episode"
SCOPE = "tracepolicy"  # the instrumentation scope of the SDK's own spans
