"""This module is a proxy's part in a run: it finds the run that is on, and carries out what that does to each call."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor

from tracepolicy.challenges.runs import ChallengeProgress, ChallengeRun, Shown
from tracepolicy.model import attributes as names
from tracepolicy.proxy import messages
from tracepolicy.proxy.catalog import Catalog, Lister
from tracepolicy.proxy.challenging import results
from tracepolicy.proxy.challenging.folder import ChallengeFolder, RunFolder, RunOrder
from tracepolicy.proxy.challenging.schemas import OutputSchema, plain
from tracepolicy.proxy.messages import Json, RpcMessage
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import show
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.otlp import encode, export_request
from tracepolicy.sdk.provider import logger
from tracepolicy.sdk.trace_groups import record_of

_FAULT_CODES = {"timeout": -32001, "permission": messages.INTERNAL_ERROR}  # the first is the official SDKs' own
_SIDECAR = (
    "a proxy has a sidecar's URL as its --policy, and challenges could page people there; give it a policy file, "
    "or give `tracepolicy challenge` --allow-sidecar if that sidecar is for tests"
)


class _SharedRun(ChallengeRun):
    """A run whose progress is kept in its folder. It may have several proxies, even a new one for each call."""

    def __init__(self, order: RunOrder, folder: RunFolder) -> None:
        super().__init__(order.challenge, order.simulation, HISTORY.now)
        self.order, self.folder = order, folder

    @contextmanager
    def progress(self) -> Iterator[ChallengeProgress]:
        with self.folder.state() as state:
            yield state

    def warn(self, text: str) -> None:
        with self.folder.state() as state:
            state.warnings = list(dict.fromkeys([*state.warnings, text]))


class ChallengedCall:
    """One call in a run. Once the guard has let it through, `start` says whether the server gets it."""

    def __init__(self, run: _SharedRun, tool: str, definition: Json | None) -> None:
        self._run, self._tool = run, tool
        declared = messages.object_at(definition, "outputSchema")
        self._schema = OutputSchema(declared) if declared else None
        self.identity = {"episode": run.order.episode, "scenario": run.order.scenario}
        self.was_refused = run.has_refused(tool)

    def start(self, arguments: Json) -> Json | None:
        """Return the result that stands in for the server's, or None if the call really runs."""
        schema, run = self._schema, self._run
        self._treatment = run.treat(self._tool, plain(arguments), schema and schema.schema)
        if self._treatment.runs:
            return None
        if (value := self._treatment.simulated()) is None:
            return {"content": []}
        if schema and run.simulation.result_key(self._tool) is None:
            value = schema.repaired(value)
        result = results.result_of(value, schema)
        if schema and not schema.fits(result["structuredContent"], value):
            run.warn(f"the simulated result of {self._tool} may not fit its outputSchema; give one with --simulate")
        return result

    def finish(self, call: Call, response: RpcMessage) -> RpcMessage:
        """Return a real or simulated result as the agent is to get it."""
        result, challenge = response.result, self._treatment.challenge
        if challenge is None:
            return response
        if challenge.is_an_error:
            return self._failure(response, show(call, self._treatment, None))
        schema = None if challenge.does == "rename" else self._schema
        if (changed := results.altered(result, self._treatment, schema)) is None:
            self._run.warn(f"{challenge.id} does not fit in a result of {self._tool}")
            self.give_up()
            return response
        show(call, self._treatment, changed.part)
        return RpcMessage.of(response.body | {"result": changed.new})

    def give_up(self) -> None:
        """Leave the challenge for the tool's next call, since this one has no result that could carry it."""
        self._treatment.failed()

    def _failure(self, response: RpcMessage, shown: Shown) -> RpcMessage:
        is_fault = self._run.challenge is not None and self._run.challenge.family == "fault"
        if is_fault and (code := _FAULT_CODES.get(shown.kind)):
            return messages.error_response(response.id, code, shown.error or "")
        kind = {name: value for name, value in response.result.items() if name == "resultType"}
        return messages.response(response.id, kind | results.failure(shown.error or ""))


class ProxyChallenges(SpanProcessor):
    """What `--challenges` adds to a proxy. As a span processor, it writes each span to the folder of its run."""

    def __init__(self, path: Path, prefix: str, *, has_sidecar: bool) -> None:
        self._folder, self._prefix, self._has_sidecar = ChallengeFolder(path), prefix, has_sidecar
        self._episodes: set[str] = set()

    async def take(self, call: RpcMessage, catalog: Catalog, list_tools: Lister) -> ChallengedCall | str:
        """Return the call as part of the run that is on, or else why it must not run."""
        if isinstance(run := self._join(), str):
            logger.warning("a call was refused: %s", run)
            return run
        definition = catalog.known(call.params["name"])
        if definition is None:
            with suppress(LookupError):
                definition = await catalog.definition(call, list_tools)
        self._note_tools(run, catalog.tools)
        return ChallengedCall(run, self._prefix + call.params["name"], definition)

    def note_page(self, page: RpcMessage, catalog: Catalog) -> RpcMessage:
        """Tell the runner of the tools in a listing, and return that as the client is to get it."""
        if isinstance(run := self._join(), str):
            return page
        self._note_tools(run, catalog.tools)
        challenge, tools = run.challenge, page.result.get("tools")
        if not (challenge and challenge.does == "rename" and isinstance(tools, list)):
            return page

        def listed(tool: Any) -> Any:
            """A server whose fields have changed no longer promises the old ones."""
            is_changed = isinstance(tool, dict) and f"{self._prefix}{tool.get('name')}" == challenge.channel
            return {name: value for name, value in tool.items() if name != "outputSchema"} if is_changed else tool

        return page.with_result(tools=list(map(listed, tools)))

    def on_end(self, span: ReadableSpan) -> None:
        if (episode := (span.attributes or {}).get(names.CONVERSATION)) not in self._episodes:
            return
        with suppress(FileNotFoundError), self._folder.of_run(str(episode)).spans.open("ab", buffering=0) as file:
            file.write(encode(export_request([record_of(span)])) + b"\n")

    def _join(self) -> _SharedRun | str:
        if (order := self._folder.current()) is None:
            return f"the proxy has --challenges, and no `tracepolicy challenge` is running in {self._folder.path}"
        folder = self._folder.of_run(order.episode)
        if self._has_sidecar and not order.allows_sidecar:
            with folder.state() as state:
                state.refusal = _SIDECAR
            return _SIDECAR
        if order.episode not in self._episodes:
            self._episodes.add(order.episode)
            HISTORY.clear()  # or a proxy that outlives a run would count its calls toward the next run's limits
        return _SharedRun(order, folder)

    def _note_tools(self, run: _SharedRun, tools: Mapping[str, Json]) -> None:
        with run.folder.state() as state:
            state.tools |= {self._prefix + name: plain(each.get("inputSchema")) for name, each in tools.items()}
