openapi: 3.1.0
info:
  title: tracepolicy sidecar
  version: "1"
  summary: Ask whether an agent's tool call may run, answer requests for approval, and read what the policy found.
  description: |
    These are the routes on a sidecar's `--listen` address, less the console's pages.

    A token has a role: `send` for an agent, `read`, or `operate`, which may also read. Each operation names the role
    that it takes. A sidecar that was given no token for sending, or for reading, asks for none. A token for some
    services gets only theirs, and another service's id is not found.

    A later release may add keys to an answer, so ignore those that you do not know. In a request, an unknown key or
    parameter is refused. Percent-encode an id in a path, slashes too.
  license: {name: Apache License 2.0, identifier: Apache-2.0}
servers:
  - {url: /, description: The sidecar that served this document}
  - {url: "http://127.0.0.1:9464", description: The default address}
security: [{bearer: [read]}, {}]
tags:
  - {name: guard, description: What an agent calls.}
  - {name: approvals, description: Calls that wait for a person.}
  - {name: findings, description: "What the rules found, and its triage."}
  - {name: episodes, description: Conversations and their events.}
  - {name: silences, description: Findings that page nobody for a while.}
  - {name: log, description: Who changed what.}
  - {name: targets, description: What deployment controllers poll.}
  - {name: sidecar, description: The process itself.}

paths:
  /api/v1/decide:
    post:
      operationId: decide
      tags: [guard]
      summary: Ask whether a tool call may run
      description: |
        Run the tool only on status 200 with the decision `allow`. Treat any other answer, and no answer, as a refusal.
        All of a conversation's requests must go to one sidecar.
      security: &send [{bearer: [send]}, {}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/ProposedCall"}}}
      responses:
        "200":
          description: The ruling.
          content: {application/json: {schema: {$ref: "#/components/schemas/Ruling"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "409":
          description: A call with these span ids was allowed, denied or recorded before.
          content: &error {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJson"}
        "503":
          description: Too many decisions are waiting. Ask again later.
          content: *error

  /api/v1/decide/tools:
    get:
      operationId: getGuardedTools
      tags: [guard]
      summary: Get the tools that may not run while the sidecar cannot be reached
      description: While the sidecar is up, ask `decide` about every tool.
      security: *send
      parameters:
        - {name: service, in: query, description: Only the policies that may apply to it., schema: {type: string}}
        - {name: environment, in: query, description: Likewise., schema: {type: string}}
      responses:
        "200":
          description: The tools.
          content: {application/json: {schema: {$ref: "#/components/schemas/GuardedTools"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /v1/traces:
    post:
      operationId: exportTraces
      tags: [guard]
      summary: Send spans, such as those of calls that have ended
      description: This is OTLP/HTTP, as on the `--otlp-http` address. The body may be compressed with gzip.
      security: *send
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Traces"}}
          application/x-protobuf: {}
      responses: &exported
        "200":
          description: The request was taken, but for any records that `partialSuccess` counts.
          content: {application/json: {schema: {$ref: "#/components/schemas/Exported"}}, application/x-protobuf: {}}
        "400":
          description: The body cannot be decoded.
          content: &status
            application/json: {schema: {$ref: "#/components/schemas/OtlpStatus"}}
            application/x-protobuf: {}
        "401": {description: "There is no token, or it may not send.", content: *status}
        "403":
          description: The token may not send for this service, or the host's name is refused.
          content:
            application/json:
              schema: {oneOf: [$ref: "#/components/schemas/OtlpStatus", $ref: "#/components/schemas/Error"]}
            application/x-protobuf: {}
        "413": {description: The body is past a limit., content: *status}
        "415": {description: The `Content-Type` is neither of the two., content: *status}
        "503":
          description: The sidecar is overloaded or cannot write. Send the same again.
          headers: {Retry-After: {schema: {type: integer}}}
          content: *status

  /v1/logs:
    post:
      operationId: exportLogs
      tags: [guard]
      summary: Send log records, such as a coding agent's
      description: This is OTLP/HTTP, as on the `--otlp-http` address. The body may be compressed with gzip.
      security: *send
      requestBody:
        required: true
        content:
          application/json: {schema: {$ref: "#/components/schemas/Logs"}}
          application/x-protobuf: {}
      responses: *exported

  /v1/metrics:
    post:
      operationId: exportMetrics
      tags: [guard]
      summary: Send metrics, which are accepted and dropped
      description: This lets an agent send all of its telemetry to one address.
      security: *send
      requestBody:
        required: true
        content:
          application/json: {schema: {type: object, additionalProperties: true}}
          application/x-protobuf: {}
      responses: *exported

  /api/v1/approvals:
    get:
      operationId: listApprovals
      tags: [approvals]
      summary: List requests for approval, oldest first
      parameters:
        - name: status
          in: query
          description: Without it, `pending`.
          schema: {type: array, items: {$ref: "#/components/schemas/ApprovalStatus"}}
        - {name: episode, in: query, schema: &texts {type: array, items: {type: string}}}
        - {name: tool, in: query, schema: *texts}
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of requests.
          content: {application/json: {schema: {$ref: "#/components/schemas/ApprovalPage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /api/v1/approvals/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getApproval
      tags: [approvals]
      summary: Get a request for approval
      description: The send token that opened it may read it too.
      security: [{bearer: [read]}, {bearer: [send]}, {}]
      responses:
        "200":
          description: The request.
          content: &approval {application/json: {schema: {$ref: "#/components/schemas/Approval"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/StoreFailed"}
    post:
      operationId: answerApproval
      tags: [approvals]
      summary: Approve or deny a request
      security: &operate [{bearer: [operate]}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewAnswer"}}}
      responses:
        "200": {description: "The request, which is still `pending` if it needs another approver.", content: *approval}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403":
          description: The token may not operate, or no rule would count this person's approval.
          content: *error
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: "The request is closed, or this person has approved it already.", content: *error}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJson"}
        "503": {$ref: "#/components/responses/StoreFailed"}
    delete:
      operationId: withdrawApproval
      tags: [approvals]
      summary: Withdraw a request that this token opened
      security: *send
      responses:
        "200": {description: "The request, withdrawn.", content: *approval}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: The request is closed., content: *error}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /api/v1/findings:
    get:
      operationId: listFindings
      tags: [findings]
      summary: List findings, in the order of their last change
      description: |
        A finding moves to the end whenever it changes, so keep the last `next` to follow them. Repeat a filter to allow
        several values, which are exact and not globs.
      parameters:
        - name: state
          in: query
          description: Without it, `waiting` and `settled`.
          schema: {type: array, items: {$ref: "#/components/schemas/FindingState"}}
        - {name: triage, in: query, schema: {type: array, items: {$ref: "#/components/schemas/TriageStatus"}}}
        - {name: verdict, in: query, schema: {type: array, items: {$ref: "#/components/schemas/Verdict"}}}
        - {name: severity, in: query, schema: {type: array, items: {$ref: "#/components/schemas/Severity"}}}
        - {name: policy, in: query, schema: *texts}
        - {name: rule, in: query, schema: *texts}
        - {name: episode, in: query, schema: *texts}
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/service_version"
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/environment"
        - $ref: "#/components/parameters/user"
        - {name: since, in: query, description: By the event's own time., schema: {$ref: "#/components/schemas/Moment"}}
        - {name: until, in: query, description: By the event's own time., schema: {$ref: "#/components/schemas/Moment"}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of findings. One may come again on a later page, so key them by `id`.
          content: {application/json: {schema: {$ref: "#/components/schemas/FindingPage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /api/v1/ocsf/findings:
    get:
      operationId: listOcsfFindings
      tags: [findings]
      summary: List findings as OCSF Detection Findings, in the order of their last change
      description: |
        A finding moves to the end whenever it changes, so keep the last `next` to follow them. Repeat a filter to allow
        several values, which are exact and not globs.
      parameters:
        - name: state
          in: query
          description: Without it, `settled` and `withdrawn`.
          schema: {type: array, items: {$ref: "#/components/schemas/FindingState"}}
        - {name: triage, in: query, schema: {type: array, items: {$ref: "#/components/schemas/TriageStatus"}}}
        - {name: verdict, in: query, schema: {type: array, items: {$ref: "#/components/schemas/Verdict"}}}
        - {name: severity, in: query, schema: {type: array, items: {$ref: "#/components/schemas/Severity"}}}
        - {name: policy, in: query, schema: *texts}
        - {name: rule, in: query, schema: *texts}
        - {name: episode, in: query, schema: *texts}
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/service_version"
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/environment"
        - $ref: "#/components/parameters/user"
        - {name: since, in: query, description: By the event's own time., schema: {$ref: "#/components/schemas/Moment"}}
        - {name: until, in: query, description: By the event's own time., schema: {$ref: "#/components/schemas/Moment"}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of findings. One may come again on a later page, so key them by `finding_info.uid`.
          content: {application/json: {schema: {$ref: "#/components/schemas/OcsfFindingPage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /api/v1/findings/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getFinding
      tags: [findings]
      summary: Get a finding, in any state
      responses:
        "200":
          description: The finding.
          content: {application/json: {schema: {$ref: "#/components/schemas/Finding"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}

  /api/v1/findings/{id}/triage:
    parameters: [$ref: "#/components/parameters/id"]
    post:
      operationId: triageFinding
      tags: [findings]
      summary: Triage a finding
      description: To send the same again changes nothing, so a request can be retried.
      security: *operate
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewTriage"}}}
      responses:
        "200":
          description: The finding, triaged.
          content: {application/json: {schema: {$ref: "#/components/schemas/Finding"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "409": {description: The finding was withdrawn., content: *error}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJson"}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /api/v1/findings/{id}/exception:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getException
      tags: [findings]
      summary: Get the YAML that would settle a finding as a false alarm
      responses:
        "200":
          description: The exception and its test case, or why there is none.
          content: {application/json: {schema: {$ref: "#/components/schemas/OfferedException"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}

  /api/v1/episodes:
    get:
      operationId: listEpisodes
      tags: [episodes]
      summary: List episodes, in the order that they were first seen
      parameters:
        - $ref: "#/components/parameters/service"
        - $ref: "#/components/parameters/service_version"
        - $ref: "#/components/parameters/version"
        - $ref: "#/components/parameters/environment"
        - $ref: "#/components/parameters/user"
        - name: received_since
          in: query
          description: By the sidecar's clock.
          schema: {$ref: "#/components/schemas/Moment"}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of episodes.
          content: {application/json: {schema: {$ref: "#/components/schemas/EpisodePage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /api/v1/episodes/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getEpisode
      tags: [episodes]
      summary: Get an episode
      responses:
        "200":
          description: The episode.
          content: {application/json: {schema: {$ref: "#/components/schemas/Episode"}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}

  /api/v1/episodes/{id}/events:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: listEvents
      tags: [episodes]
      summary: List an episode's events, in order
      parameters:
        - name: policy
          in: query
          description: The policy to read them through. Without it, that of the service with the most calls.
          schema: {type: string}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of events.
          content: {application/json: {schema: {$ref: "#/components/schemas/EventPage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}

  /api/v1/silences:
    get:
      operationId: listSilences
      tags: [silences]
      summary: List silences, from among the 2,000 that end last
      parameters:
        - name: state
          in: query
          description: Without it, `active`.
          schema: {type: array, items: {$ref: "#/components/schemas/SilenceState"}}
      responses:
        "200":
          description: The silences.
          content: {application/json: {schema: {$ref: "#/components/schemas/SilenceList"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/StoreFailed"}
    post:
      operationId: startSilence
      tags: [silences]
      summary: Start a silence
      security: *operate
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/NewSilence"}}}
      responses:
        "201":
          description: The new silence.
          content: &silence {application/json: {schema: {$ref: "#/components/schemas/Silence"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "415": {$ref: "#/components/responses/NotJson"}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /api/v1/silences/{id}:
    parameters: [$ref: "#/components/parameters/id"]
    get:
      operationId: getSilence
      tags: [silences]
      summary: Get a silence
      responses:
        "200": {description: The silence., content: *silence}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/StoreFailed"}
    delete:
      operationId: endSilence
      tags: [silences]
      summary: End a silence
      security: *operate
      responses:
        "200": {description: "The silence, ended.", content: *silence}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /api/v1/log:
    get:
      operationId: listLog
      tags: [log]
      summary: List the audit log's entries, oldest first
      parameters:
        - {name: action, in: query, schema: *texts}
        - {name: who, in: query, schema: *texts}
        - {name: subject, in: query, schema: *texts}
        - $ref: "#/components/parameters/service"
        - {name: since, in: query, description: By the sidecar's clock., schema: {$ref: "#/components/schemas/Moment"}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/limit"
      responses:
        "200":
          description: A page of entries.
          content: {application/json: {schema: {$ref: "#/components/schemas/LogPage"}}}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "503": {$ref: "#/components/responses/StoreFailed"}

  /targets/{name}/{verb}:
    description: A target with a `token` of its own takes that, and any other takes the read token.
    parameters:
      - {name: name, in: path, required: true, description: As in the settings., schema: {type: string}}
      - name: verb
        in: path
        required: true
        description: "`analysis` is for Argo Rollouts, `flags` for flagd, and the others for Flagger."
        schema: {type: string, enum: [analysis, rollout, confirm-promotion, rollback, flags]}
      - {name: version, in: query, description: The canary's `service.version`., schema: {type: string}}
      - {name: token, in: query, description: For a caller that can set no header., schema: {type: string}}
      - {name: If-None-Match, in: header, description: An earlier answer's `ETag`., schema: {type: string}}
    get:
      operationId: pollTarget
      tags: [targets]
      summary: Get a target's verdict on a canary, or its flags
      responses: &polled
        "200":
          description: The verdict or the flags. To Flagger it means yes.
          headers: {ETag: {schema: {type: string}}}
          content:
            application/json:
              schema: {oneOf: [$ref: "#/components/schemas/CanaryVerdict", $ref: "#/components/schemas/Flags"]}
        "304": {description: Nothing has changed.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {description: The token is missing or wrong., content: *error}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/NotFound"}
        "412":
          description: To Flagger it means no.
          content: {application/json: {schema: {$ref: "#/components/schemas/CanaryVerdict"}}}
    post:
      operationId: callTarget
      tags: [targets]
      summary: Ask the same with Flagger's webhook body
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                metadata:
                  type: object
                  description: May hold `version` and `token`, in place of the query.
                  additionalProperties: {type: string}
                checksum: {type: string, description: Flagger's hash of the canary.}
      responses: *polled

  /api/v1/openapi.json:
    get:
      operationId: getOpenApi
      tags: [sidecar]
      summary: Get this document
      responses:
        "200":
          description: This document.
          content: {application/json: {schema: &anything {type: object, additionalProperties: true}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /metrics:
    get:
      operationId: getMetrics
      tags: [sidecar]
      summary: Get the metrics, with a token for all services
      responses:
        "200":
          description: Prometheus's text format, or OpenMetrics if `Accept` asks for it.
          content: {text/plain: {schema: {type: string}}, application/openmetrics-text: {schema: {type: string}}}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /healthz:
    get:
      operationId: getHealth
      tags: [sidecar]
      summary: Tell whether the sidecar is alive
      security: []
      responses:
        "200": {description: It is., content: &plain {text/plain: {schema: {type: string}}}}
        "503": {description: A thread has died., content: *plain}

  /readyz:
    get:
      operationId: getReadiness
      tags: [sidecar]
      summary: Tell whether the sidecar takes spans
      security: []
      responses:
        "200": {description: It does., content: *plain}
        "503": {description: "It is starting or draining, or a thread has died.", content: *plain}

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: One of the sidecar's shared tokens, or a named one from its `--tokens-file`.

  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    after: {name: after, in: query, description: The `next` of the page before., schema: {type: string}}
    limit: {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    service: {name: service, in: query, schema: *texts}
    service_version: {name: service_version, in: query, schema: *texts}
    version: {name: version, in: query, description: Short for `service_version`., schema: *texts}
    environment: {name: environment, in: query, schema: *texts}
    user:
      name: user
      in: query
      description: As the agent recorded it, even if the store has redacted it.
      schema: *texts

  responses:
    BadRequest: {description: "A parameter, key or value is unknown, missing or wrong.", content: *error}
    Unauthorized:
      description: There is no token, or it is not known.
      headers: {WWW-Authenticate: {schema: {type: string}}}
      content: *error
    Forbidden:
      description: |
        The token may not do this, the sidecar has no operator, or a browser sent the request from another site. A
        sidecar with no read token also refuses a host name other than localhost.
      content: *error
    NotFound: {description: "The id is unknown, or is of a service that is not the token's.", content: *error}
    TooLarge:
      description: The body is past a limit.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}, text/plain: {schema: {type: string}}}
    NotJson: {description: "The `Content-Type` is not `application/json`.", content: *error}
    StoreFailed: {description: "The store failed, so nothing was changed.", content: *error}

  schemas:
    Error:
      type: object
      required: [error]
      properties:
        error: {type: string, description: A sentence for a person. Its wording may change.}

    Moment:
      type: string
      description: A time, or a duration for so long ago.
      examples: ["2026-09-30T10:00Z", 2h]

    ProposedCall:
      type: object
      description: Give `trace_id` and `span_id` unless `reserve` is false, and `episode` unless a span above has it.
      required: [tool]
      additionalProperties: false
      properties:
        tool: {type: string, minLength: 1}
        arguments:
          description: An object, or JSON text. Without it, the arguments are unknown.
          anyOf: [*anything, {type: string}, {type: "null"}]
        episode: {type: [string, "null"], minLength: 1, description: The conversation's id.}
        call_id: {type: [string, "null"], description: The id that the model gave the call.}
        user: &text {type: [string, "null"]}
        trace_id: {type: [string, "null"], pattern: "^[0-9a-fA-F]{32}$", description: Of the call's span.}
        span_id: {type: [string, "null"], pattern: "^[0-9a-fA-F]{16}$", description: Of the call's span.}
        parent_span_id: {type: [string, "null"], pattern: "^[0-9a-fA-F]{16}$"}
        start_time_unix_nano:
          type: [string, integer, "null"]
          description: Of the call's span, as digits or a number. Without it, the sidecar's clock.
        attributes: {type: object, additionalProperties: true, description: Further attributes of the span.}
        resource: {type: object, additionalProperties: true, description: "Its resource, such as `service.name`."}
        traces:
          $ref: "#/components/schemas/Traces"
          description: The episode's spans that may not have been exported. One with no end time is still open.
        reserve:
          type: boolean
          description: True unless given. An allow then spends the call's approval and budget. False only looks.
        fail_open:
          type: boolean
          description: False unless given. True allows on an unverifiable verdict, or a rule that cannot be run.
        record:
          type: boolean
          description: |
            False unless given. For a client that exports no spans, the sidecar stores an allowed call, with an unknown
            outcome. It cannot go with `reserve` false.
        ask:
          type: boolean
          description: True unless given. A call that needs approval then opens a request for it, or finds the open one.
        wait:
          type: number
          minimum: 0
          description: The most seconds to wait for a person's answer. The sidecar waits 60 at most, so ask again.
      examples:
        - {episode: conv-1, tool: issue_refund, arguments: {order_id: A-17, amount: 250}, reserve: false}

    Traces:
      type: object
      description: An `ExportTraceServiceRequest` in OTLP/JSON, whose ids are in hex.
      externalDocs: {url: "https://opentelemetry.io/docs/specs/otlp/#json-protobuf-encoding"}
      properties:
        resourceSpans: {type: array, items: *anything}

    Logs:
      type: object
      description: An `ExportLogsServiceRequest` in OTLP/JSON.
      properties:
        resourceLogs: {type: array, items: *anything}

    Exported:
      type: object
      properties:
        partialSuccess:
          type: object
          properties:
            rejectedSpans: {type: string, description: A count in digits.}
            rejectedLogRecords: {type: string, description: A count in digits.}
            errorMessage: {type: string}

    OtlpStatus:
      type: object
      description: A `google.rpc.Status`.
      required: [code, message]
      properties: {code: {type: integer}, message: {type: string}}

    Ruling:
      type: object
      required: [decision, reason, rules, verified]
      properties:
        decision: {type: string, enum: [allow, deny, needs_approval]}
        reason: {type: string, description: "Fit to show to the model, with secrets masked."}
        rules: {type: array, items: {type: string}, description: The rules that stand in the way.}
        verified: {type: boolean, description: "False if it rests on an error, a timeout or an unverifiable verdict."}
        approval: {$ref: "#/components/schemas/AwaitedApproval"}

    AwaitedApproval:
      type: object
      description: |
        The request in the inbox that the call waits for, or had. While it is `pending`, pause and ask again. If
        `needs_approval` comes without it, none was opened and nobody will answer.
      required: [id, status, expires_at]
      properties:
        id: {type: string}
        status: {type: string, enum: [pending, approved, denied, expired]}
        expires_at: &time {type: string, format: date-time}
        url: {type: string, description: "Where a person answers it, if the sidecar knows its own address."}
        arguments:
          type: object
          additionalProperties: true
          description: Present if it was approved with changed arguments. Ask again with these, and run these.

    GuardedTools:
      type: object
      description: |
        A call may run unasked if its tool is not `selected`. If it is `looked_back_at`, its span must then reach the
        sidecar no later than the episode's next request.
      required: [selected, looked_back_at, refresh_seconds, max_age_seconds]
      properties:
        selected: {$ref: "#/components/schemas/ToolNames"}
        looked_back_at: {$ref: "#/components/schemas/ToolNames"}
        refresh_seconds: {type: number, description: Fetch the list again after so long.}
        max_age_seconds: {type: number, description: An older list allows nothing.}

    ToolNames:
      type: object
      required: [exact, any_spelling, excluded]
      properties:
        exact: {type: array, items: {type: string}, description: Names and globs.}
        any_spelling:
          type: array
          items: {type: string}
          description: These also match in another case, or behind a namespace.
        excluded: {type: array, items: {type: string}, description: "Names that are not in the set, whatever matches."}

    Approval:
      type: object
      description: A request for a person's approval of one exact action. Secrets in it are masked.
      required: [
        id, status, tool, arguments, changed_arguments, episode, user, tenant, agent, service, environment, call_id,
        rules, reason, created_at, expires_at, closed_at, used_at, answers, url,
      ]
      properties:
        id: {type: string}
        status: {$ref: "#/components/schemas/ApprovalStatus"}
        tool: {type: string}
        arguments: {description: "Any JSON value, usually an object. Null if they are unknown."}
        changed_arguments: {type: [object, "null"], additionalProperties: true, description: Those an approver gave.}
        episode: {type: string}
        user: *text
        tenant: *text
        agent: *text
        service: *text
        environment: *text
        call_id: *text
        rules: {type: array, items: {type: string}, description: The rules that ask for it.}
        reason: {type: string}
        created_at: *time
        expires_at: *time
        closed_at: &time_or_null {type: [string, "null"], format: date-time}
        used_at: {type: [string, "null"], format: date-time, description: When a call was allowed on it.}
        answers: {type: array, items: {$ref: "#/components/schemas/Answer"}}
        url: {type: [string, "null"], description: Its page in the console.}

    Answer:
      type: object
      description: A change of arguments is a denial with the reason `changed`, and then an approval.
      required: [decision, approver, role, reason, time]
      properties:
        decision: {$ref: "#/components/schemas/Decision"}
        approver: {type: string}
        role: *text
        reason: {type: string}
        time: *time

    NewAnswer:
      type: object
      required: [decision]
      additionalProperties: false
      properties:
        decision: {$ref: "#/components/schemas/Decision"}
        arguments:
          type: [object, "null"]
          additionalProperties: true
          description: With `approved`, all of the arguments as they are to run.
        reason: {type: [string, "null"], maxLength: 1000}

    Decision: {type: string, enum: [approved, denied]}
    ApprovalStatus: {type: string, enum: [pending, approved, denied, expired, withdrawn]}
    Verdict: {type: string, enum: [violation, unverifiable, near_miss]}
    Severity: {type: string, enum: [critical, high, medium, low]}
    FindingState: {type: string, enum: [waiting, settled, withdrawn]}
    TriageStatus: {type: string, enum: [open, acknowledged, false_alarm, resolved]}
    SilenceState: {type: string, enum: [active, expired]}
    EventKind: {type: string, enum: [call, model, retrieval, message, approval, stop, resume]}

    Finding:
      type: object
      required: [
        id, rule, verdict, severity, reason, message, evidence, episode, trace_id, span_id, time, kind, tool, call_id,
        outcome, scope, model, service, service_version, environment, user, tenant, agent, incomplete, inferred, shadow,
        policy, policy_digest, state, settled_at, triage, silence,
      ]
      properties:
        id: {type: string, description: "The same in an audit, a replay and the sidecar."}
        rule: {type: string}
        verdict: {$ref: "#/components/schemas/Verdict"}
        severity: {$ref: "#/components/schemas/Severity"}
        reason: {type: string, description: "Why, as a word for programs."}
        message: {type: string, description: "Why, as a sentence."}
        evidence: {type: array, items: {$ref: "#/components/schemas/Evidence"}}
        episode: {type: string}
        trace_id: *text
        span_id: *text
        time: {type: [string, "null"], format: date-time, description: When the event started. Null if it has no time.}
        kind: {$ref: "#/components/schemas/EventKind"}
        tool: *text
        call_id: *text
        outcome: &outcome {type: [string, "null"], description: "`ok`, `failed`, `blocked` or `unknown`."}
        scope: *text
        model: *text
        service: *text
        service_version: *text
        environment: *text
        user: *text
        tenant: *text
        agent: *text
        incomplete: {type: boolean, description: "It rests on an event not being there, and spans seem to be lost."}
        inferred: &inferred {type: boolean, description: "The call has no span, and was read from a transcript."}
        shadow: {type: boolean, description: "Its rule is in shadow, and so fails nothing."}
        policy: *text
        policy_digest: *text
        state: {$ref: "#/components/schemas/FindingState"}
        settled_at: *time_or_null
        triage: {$ref: "#/components/schemas/Triage"}
        silence: {type: [string, "null"], description: The id of the silence that kept it from paging.}

    Evidence:
      type: object
      description: A line of evidence, with the ids of the other event if there is one.
      required: [text, trace_id, span_id]
      properties: {text: {type: string}, trace_id: *text, span_id: *text}

    Triage:
      type: object
      description: All but `status` are null before any triage.
      required: [status, note, by, at]
      properties:
        status: {$ref: "#/components/schemas/TriageStatus"}
        note: *text
        by: *text
        at: *time_or_null

    NewTriage:
      type: object
      required: [status]
      additionalProperties: false
      properties:
        status: {$ref: "#/components/schemas/TriageStatus"}
        note: {type: [string, "null"], maxLength: 2000}

    OfferedException:
      type: object
      required: [except, case, why_none]
      properties:
        except: {type: [string, "null"], description: YAML to add to the rule.}
        case: {type: [string, "null"], description: YAML to add to the policy's cases.}
        why_none: *text

    Episode:
      type: object
      description: The service, version and environment are those of its latest event.
      required: [
        episode, service, service_version, environment, start, end, calls, model_calls, approvals, refusals,
        last_received,
      ]
      properties:
        episode: {type: string}
        service: *text
        service_version: *text
        environment: *text
        start: *time_or_null
        end: *time_or_null
        calls: {type: integer}
        model_calls: {type: integer}
        approvals: {type: integer, description: All decisions by people.}
        refusals: {type: integer, description: The denials among them.}
        last_received: *time

    Event:
      type: object
      description: What does not apply to its kind, or was not recorded, is null.
      required: [
        kind, episode, trace_id, span_id, time, duration, tool, call_id, outcome, blocked_by, error, args, args_state,
        result, result_state, text, decision, approver, role, method, model, input_tokens, output_tokens, cost, effect,
        scope, agent, user, tenant, scenario, service, service_version, environment, dialect, inferred,
      ]
      properties:
        kind: {$ref: "#/components/schemas/EventKind"}
        episode: {type: string}
        trace_id: *text
        span_id: *text
        time: *time_or_null
        duration: {type: [number, "null"], description: In seconds.}
        tool: *text
        call_id: *text
        outcome: *outcome
        blocked_by: *text
        error: *text
        args: {description: "Any JSON value, with secrets masked."}
        args_state: &state {type: [string, "null"], description: "`known`, `omitted`, `masked`, `cut` or `unparsed`."}
        result: {description: "Any JSON value, with secrets masked."}
        result_state: *state
        text: {type: [string, "null"], description: Of a message.}
        decision: {type: [string, "null"], description: "Of an approval: `approved` or `denied`."}
        approver: *text
        role: *text
        method: *text
        model: *text
        input_tokens: {type: [integer, "null"], format: int64}
        output_tokens: {type: [integer, "null"], format: int64}
        cost: {type: [number, "null"]}
        effect: {type: [string, "null"], description: "`read`, `write`, `irreversible` or `unknown`."}
        scope: *text
        agent: *text
        user: *text
        tenant: *text
        scenario: *text
        service: *text
        service_version: *text
        environment: *text
        dialect: *text
        inferred: *inferred
        evaluations:
          type: object
          description: Present if it has any. For each name, the `label`, `score`, `explanation` and `status`.

    Matchers:
      type: object
      description: Each takes a name, a glob or a list of them, and all must hold.
      additionalProperties: false
      properties:
        policy: &names {$ref: "#/components/schemas/Names"}
        rule: *names
        trigger: *names
        severity: *names
        verdict: *names
        tool: *names
        service: *names
        service_version: *names
        environment: *names
        episode: *names
        user: *names
        tenant: *names
        agent: *names

    Names: {oneOf: [{type: string}, *texts]}

    NewSilence:
      type: object
      description: At least one matcher is required. The sidecar also takes them beside `for`.
      required: [matchers, for, reason]
      properties:
        matchers: {$ref: "#/components/schemas/Matchers"}
        for: {type: string, description: A duration of up to 90 days.}
        reason: {type: string, minLength: 1}
      examples:
        - {matchers: {rule: refund-approval, service: [billing, billing-*]}, for: 2h, reason: Approvals are down.}

    Silence:
      type: object
      required: [id, state, matchers, reason, created_by, starts_at, ends_at, ended_by]
      properties:
        id: {type: string}
        state: {$ref: "#/components/schemas/SilenceState"}
        matchers: {type: object, additionalProperties: *texts}
        reason: {type: string}
        created_by: {type: string}
        starts_at: *time
        ends_at: *time
        ended_by: *text
        warnings:
          description: Only in the answer to POST. Each is about a name that no policy in force has.
          type: array
          items: {type: string}

    SilenceList:
      type: object
      required: [silences]
      properties:
        silences: {type: array, items: {$ref: "#/components/schemas/Silence"}}

    LogEntry:
      type: object
      required: [number, time, who, action, subject, service, detail, erased, hash]
      properties:
        number: {type: integer, format: int64}
        time: *time
        who: {type: string}
        action: {type: string, examples: [policy_changed, triage, silence]}
        subject: {type: string, description: What was acted on.}
        service: {type: [string, "null"], description: Set if it concerns only one.}
        detail: {type: object, additionalProperties: true, description: Its keys depend on the action.}
        erased: {type: boolean, description: The personal part of `detail` was forgotten.}
        hash: {type: string, description: Vouches for this entry and for all before it.}

    ApprovalPage:
      type: object
      required: [approvals, next, has_more]
      properties:
        approvals: {type: array, items: {$ref: "#/components/schemas/Approval"}}
        next: &next {type: string, description: Pass it as `after` for the following page.}
        has_more: {type: boolean}

    FindingPage:
      type: object
      required: [findings, next, has_more]
      properties:
        findings: {type: array, items: {$ref: "#/components/schemas/Finding"}}
        next: *next
        has_more: {type: boolean}

    OcsfFindingPage:
      type: object
      required: [findings, next, has_more]
      properties:
        findings:
          type: array
          items: {type: object, additionalProperties: true, description: An event of class 2004 in OCSF 1.8.0.}
        next: *next
        has_more: {type: boolean}

    EpisodePage:
      type: object
      required: [episodes, next, has_more]
      properties:
        episodes: {type: array, items: {$ref: "#/components/schemas/Episode"}}
        next: *next
        has_more: {type: boolean}

    EventPage:
      type: object
      required: [events, next, has_more]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        next: *next
        has_more: {type: boolean}
        incomplete: {type: boolean, description: Present if the episode is too large or has damaged spans.}

    LogPage:
      type: object
      required: [entries, next, has_more]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/LogEntry"}}
        next: *next
        has_more: {type: boolean}

    CanaryVerdict:
      type: object
      required: [verdict, episodes, min_episodes]
      properties:
        verdict: {type: string, enum: [pass, fail, insufficient_data]}
        episodes: {type: integer, description: "The version's judged episodes, counted up to `min_episodes`."}
        min_episodes: {type: integer}
        dry_run:
          type: string
          enum: [pass, fail, insufficient_data]
          description: What the verdict would be. A target that is not enabled always says `pass`.
        reason: {type: string, description: Why Flagger's canary cannot be judged.}

    Flags:
      type: object
      description: A flagd source, which is empty until the target has acted, unless it has a `default_variant`.
      required: [$schema, flags]
      properties:
        $schema: {type: string}
        flags: *anything
