"""This exporter sets a flagd flag. OpenFeature has no call for that, so it edits flagd's file or serves the flag."""

import json
import os
import threading
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from tracepolicy.model.decisions import Release
from tracepolicy.support.files import decode_text, replacing
from tracepolicy_exporters.base import Answer, History, Hold, Plan, Polled, Question, Refused, Retry, Skip

_SCHEMA = "https://flagd.dev/schema/v0/flags.json"
_EDITING = threading.Lock()  # each target has a thread, and one page may switch several flags in one file


class Flagd(Polled):
    flag: str
    variant: Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, bool) else value)]
    file: Path | None = None
    variants: dict[str, Any] | None = None  # to serve the flag and edit no file

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if (self.file is None) == (self.variants is None):
            raise ValueError("given `file` (to edit) or `variants` (to serve), and not both")
        if self.variants is not None and self.variant not in self.variants:
            raise ValueError("given a `variant` that is among its `variants`")
        return self

    def plan(self, release: Release, history: History) -> Plan:
        if history.is_superseded(release):
            raise Hold(f"{release} is not running any more")
        if self._is_set(self._read(self.file)) if self.file else history.has_acted():
            raise Skip(f"the flag {self.flag} is {self.variant} already")
        return Plan(f"set the flag {self.flag} to {self.variant}")

    def apply(self, plan: Plan) -> None:
        with _EDITING:
            if self.file and not self._is_set(document := self._read(self.file)):
                document["flags"][self.flag] = self._set(document["flags"][self.flag])
                _replace(self.file, json.dumps(document, indent=2, ensure_ascii=False) + "\n")

    def check(self) -> str:
        if not self.file:
            return f"would serve the flag {self.flag} as {self.variant}"
        now = self._read(self.file)["flags"][self.flag].get("defaultVariant")
        if not os.access(self.file.resolve().parent, os.W_OK):
            raise Refused(f"the folder of {self.file} cannot be written")
        return f"would set the flag {self.flag} from {now} to {self.variant}"

    def answer(self, question: Question, history: History) -> Answer:
        """Serve the flag once the target has acted, and no flag before, since flagd lets its last source win."""
        if question.verb != "flags" or self.variants is None:
            return Answer(404, {"error": "a target with `variants` answers at: flags"})
        is_set = self.enabled and history.has_acted()
        flags = {self.flag: self._set({"variants": self.variants})} if is_set else {}
        return Answer(200, {"$schema": _SCHEMA, "flags": flags})

    def _set(self, flag: dict[str, Any]) -> dict[str, Any]:
        """Return the flag set to our variant, enabled and with no targeting.

        Targeting would win over the default variant, and a disabled flag gives callers their own default.
        """
        kept = {key: value for key, value in flag.items() if key != "targeting"}
        return kept | {"state": "ENABLED", "defaultVariant": self.variant}

    def _is_set(self, document: dict[str, Any]) -> bool:
        return bool(document["flags"][self.flag] == self._set(document["flags"][self.flag]))

    def _read(self, file: Path) -> dict[str, Any]:
        try:
            document: dict[str, Any] = json.loads(decode_text(file.read_bytes()))
            document["flags"][self.flag]["variants"][self.variant]
        except OSError as error:
            raise Retry(f"{file}: {error.strerror}") from None
        except ValueError as error:  # someone may be half way through writing it
            raise Retry(f"{file} is not JSON: {error}") from None
        except (KeyError, TypeError):
            raise Refused(f"{file} has no flag {self.flag} with a variant {self.variant}") from None
        return document


def _replace(file: Path, text: str) -> None:
    """Replace the file in one step, so that flagd never reads half of it."""
    try:
        with replacing(file) as draft:
            draft.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Retry(f"{file}: {error.strerror}") from None
