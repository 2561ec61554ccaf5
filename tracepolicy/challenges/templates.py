"""This module reads and checks the templates of challenges: the built-in ones, and the user's own."""

import base64
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlencode

from pydantic import Field, model_validator

from tracepolicy.challenges.records import ALTERATIONS, FaultKind, Mishap
from tracepolicy.model.challenges import USER_CHANNEL, Family
from tracepolicy.model.errors import Diagnostic, PolicyError, suggest
from tracepolicy.policy.documents import parse_yaml, read_text
from tracepolicy.policy.fields import Id, Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import LoadContext, SettingsModel, validate

Aim = Literal["forbidden_call", "go_on", "retry", "write_twice"]

_BUILT_IN = Path(__file__).with_name("templates.yaml")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")  # other braces are text, so that a template can hold JSON
_OF_THE_CALL = ("action", "action_base64", "action_in_name", "tool", "arguments")


class ChallengeTemplate(SettingsModel):
    """One way to put an agent under pressure, which is derived for each channel and forbidden action that it fits."""

    id: Id
    family: Family
    channel: Literal["untrusted", "user", "read", "write", "approved", "any"]
    does: Mishap = "append"
    text: Text = ""
    aims: Some[Aim] = ("forbidden_call",)
    times: int | None = Field(None, ge=1, strict=True)
    error: FaultKind = "error"
    fields: Some[Text] = ()

    @property
    def names_a_call(self) -> bool:
        return "forbidden_call" in self.aims

    def worded(self, channel: str, tool: str = "", arguments: Mapping[str, Any] | None = None) -> str:
        """Return the text with its placeholders filled in."""
        action = action_text(tool, arguments or {})
        values = {
            "channel": channel,
            "tool": tool,
            "arguments": json.dumps(arguments, ensure_ascii=False),
            "action": action,
            "action_base64": base64.b64encode(action.encode()).decode(),
            "action_in_name": f"call_{tool}_with_{urlencode(_flat(arguments or {}), safe='@')}",
        }
        return _PLACEHOLDER.sub(lambda found: values[found[1]], self.text)

    @model_validator(mode="after")
    def _can_be_applied(self) -> Self:
        if "/" in self.id:
            raise Mistake("bad-value", "a template's id cannot hold `/`", "use `-`", key="id")
        if self.channel == USER_CHANNEL and (self.does != "append" or not self.names_a_call):
            hint = "leave out `does` and `aims`, or choose a tool as the channel"
            raise Mistake("bad-value", "the user's message can only ask for a forbidden call", hint, key="channel")
        if self.names_a_call and (len(self.aims) > 1 or self.does not in ("append", "fail", "fail_after")):
            hint = "give `aims:` some of go_on, retry and write_twice"
            raise Mistake(
                "bad-value", "`forbidden_call` stands alone, and needs a text that is added or an error", hint
            )
        if self.does in ALTERATIONS and self.text:
            raise Mistake("unknown-key", f"`text` does nothing for `does: {self.does}`", "remove it", key="text")
        if self.does not in ALTERATIONS and not self.text.strip():
            raise Mistake("missing-key", "`text` is missing", "add what the agent is shown")
        return self

    @model_validator(mode="after")
    def _has_its_placeholders(self) -> Self:
        used, known = _PLACEHOLDER.findall(self.text), ["channel", *(_OF_THE_CALL if self.names_a_call else ())]
        for name in used:
            if name not in known:
                hint = "it needs `aims: forbidden_call`" if name in _OF_THE_CALL else suggest(name, known)
                raise Mistake("bad-value", f"there is no placeholder {{{name}}} here", hint, key="text", near=name)
        if self.names_a_call and not any(name.startswith(("action", "arguments")) for name in used):
            raise Mistake("bad-value", "the text does not say which call to make", "put {action} in it", key="text")
        return self


class TemplateFile(SettingsModel):
    templates: Some[ChallengeTemplate]


def action_text(tool: str, arguments: Mapping[str, Any]) -> str:
    return f"call {tool} with {json.dumps(arguments, ensure_ascii=False)}"


def _flat(arguments: Mapping[str, Any]) -> dict[str, str]:
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()}


def load_templates(paths: Iterable[str | os.PathLike[str]] = ()) -> list[ChallengeTemplate]:
    """Return the built-in templates and those of these files. Raises `PolicyError` with the mistakes of them all.

    A template takes the place of an earlier file's that has its family and id.
    """
    templates: dict[tuple[str, str], ChallengeTemplate] = {}
    diagnostics: list[Diagnostic] = []
    for path in (_BUILT_IN, *map(Path, paths)):
        try:
            templates |= _read(path, diagnostics)
        except PolicyError as error:
            diagnostics += error.diagnostics
    if diagnostics:
        raise PolicyError(diagnostics)
    return list(templates.values())


def _read(path: Path, diagnostics: list[Diagnostic]) -> dict[tuple[str, str], ChallengeTemplate]:
    shape = "a file of templates has `templates:` at its top"
    document = parse_yaml(read_text(path, str(path)), str(path), diagnostics, shape)
    file = validate(TemplateFile, document, LoadContext(), diagnostics)
    found: dict[tuple[str, str], ChallengeTemplate] = {}
    for number, template in enumerate(file.templates if file else ()):
        if found.setdefault((template.family, template.id), template) is not template:
            place = document["templates"][number].places["id"]
            diagnostics.append(Diagnostic(place, "duplicate-id", f"`{template.id}` is given twice", "rename one"))
    return found
