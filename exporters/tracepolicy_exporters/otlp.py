"""This exporter sends findings as OTLP log records on their spans, so that a tracing tool shows them in the trace."""

from collections.abc import Mapping
from contextlib import suppress

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, InstrumentationScope, KeyValue
from opentelemetry.proto.logs.v1 import logs_pb2 as logs
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from tracepolicy.model.attributes import ENVIRONMENT, SERVICE, SERVICE_VERSION
from tracepolicy.model.decisions import Decision, Finding, Release, State
from tracepolicy_exporters import content
from tracepolicy_exporters.base import Refused
from tracepolicy_exporters.http import HttpNotifier, Url, joined


class Otlp(HttpNotifier):
    url: Url

    def takes(self, state: State) -> bool:
        return True

    def send(self, decision: Decision, now_ns: int) -> None:
        body = ExportLogsServiceRequest(resource_logs=_by_release(decision, now_ns)).SerializeToString()
        response = self.post(joined(self.url, "/v1/logs"), body, "application/x-protobuf")
        response.succeeded(is_retried=lambda status: status in (429, 502, 503, 504))
        with suppress(DecodeError):
            if (partly := ExportLogsServiceResponse.FromString(response.body).partial_success).rejected_log_records:
                raise Refused(f"{response.host} rejected {partly.rejected_log_records} records: {partly.error_message}")


def _by_release(decision: Decision, now_ns: int) -> list[logs.ResourceLogs]:
    """Return a decision's log records, each under the resource of the agent's release, where its traces are."""
    records: dict[Release, list[logs.LogRecord]] = {}
    for finding in decision.findings:
        records.setdefault(finding.release, []).append(_of_finding(decision, finding, now_ns))
    if not records:
        release = Release(*map(decision.where.get, ("service", "service_version", "environment")))
        records[release] = [_record(decision, f"tracepolicy.{decision.state}", content.title(decision), now_ns)]
    return [
        logs.ResourceLogs(
            resource=Resource(
                attributes=_attributes(
                    {
                        SERVICE: release.service or "tracepolicy",
                        SERVICE_VERSION: release.service_version,
                        ENVIRONMENT: release.environment,
                    }
                )
            ),
            scope_logs=[logs.ScopeLogs(scope=InstrumentationScope(name="tracepolicy"), log_records=own)],
        )
        for release, own in records.items()
    ]


def _of_finding(decision: Decision, finding: Finding, now_ns: int) -> logs.LogRecord:
    if decision.state in ("acknowledged", "resolved", "acted"):
        record = _record(decision, f"tracepolicy.{decision.state}", content.title(decision), now_ns)
    else:
        record = _record(decision, "tracepolicy.finding", content.line(finding.message), now_ns)
        record.time_unix_nano = max(0, finding.time_ns)
        level = "ERROR" if finding.verdict == "violation" else "WARN"
        record.severity_text, record.severity_number = level, getattr(logs, f"SEVERITY_NUMBER_{level}")
    record.trace_id, record.span_id = bytes.fromhex(finding.trace_id or ""), bytes.fromhex(finding.span_id or "")
    own = {name: getattr(finding, name) for name in ("id", "rule", "verdict", "severity", "episode", "tool")}
    own |= {name: getattr(finding, name) for name in ("policy", "user", "tenant", "agent")}
    own["tags"] = ",".join(finding.tags)
    own["evidence"] = "\n".join(map(content.line, finding.evidence))
    record.attributes.extend(_attributes({f"tracepolicy.finding.{name}": value for name, value in own.items()}))
    return record


def _record(decision: Decision, name: str, text: str, now_ns: int) -> logs.LogRecord:
    about = {"trigger": decision.trigger, "page": decision.page, "runbook": decision.runbook, "link": decision.link}
    about["by"] = decision.by
    if decision.approval:
        about |= {"approval.request": decision.approval.id, "approval.status": decision.approval.status}
    return logs.LogRecord(
        time_unix_nano=decision.time_ns,
        observed_time_unix_nano=now_ns,
        event_name=name,
        severity_number=logs.SEVERITY_NUMBER_INFO,
        severity_text="INFO",
        body=AnyValue(string_value=text),
        attributes=_attributes({f"tracepolicy.{key}": value for key, value in about.items()}),
    )


def _attributes(values: Mapping[str, str | None]) -> list[KeyValue]:
    return [KeyValue(key=key, value=AnyValue(string_value=value)) for key, value in values.items() if value]
