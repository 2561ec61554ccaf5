"""This module reads `targets` and `public_url` in the sidecar's configuration.

A target is an exporter with a name. Its secrets come from the environment or from files.
"""

import os
import re
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator, TypeAdapter, ValidationInfo
from tracepolicy_exporters import Changer, Exporter, Notifier, kinds

from tracepolicy.model.errors import suggest
from tracepolicy.policy.documents import Mapping
from tracepolicy.policy.fields import context_of
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.triggers import Name
from tracepolicy.support.files import decode_text

_REFERENCE = re.compile(r"\$\$(?=\{)|\$\{([^}]*)\}")


def _target(value: Any, info: ValidationInfo) -> Notifier | Changer:
    known = kinds()
    if not isinstance(value, dict) or not value:
        raise Mistake("wrong-type", "a target is one kind and its settings", "write `webhook: {url: ...}`")
    kind, *others = value
    if kind not in known:
        raise Mistake("unknown-key", f"there is no kind of target `{kind}`", suggest(kind, known))
    if others:
        hint = f"indent it under `{kind}`, or make it a target of its own"
        raise Mistake("unknown-key", f"a target has one kind, and `{others[0]}` is beside it", hint, key=others[0])
    try:
        exporter = known[kind].load()
    except (ImportError, AttributeError) as error:
        raise Mistake("bad-value", f"the exporter `{kind}` does not load: {error}", "install it again") from error
    if not (isinstance(exporter, type) and issubclass(exporter, Notifier | Changer)):
        raise Mistake("bad-value", f"{known[kind].value} is no exporter", "derive it from Notifier or Changer")
    context_of(info).models[id(value[kind])] = exporter  # for hints on misspelt keys
    folder = Path(value.place.file).parent if isinstance(value, Mapping) else Path()
    # As a mapping, so that a mistake's place includes the kind.
    settings = TypeAdapter(dict[str, exporter]).validate_python(expanded(value, folder))  # type: ignore[valid-type]
    target: Notifier | Changer = settings[kind]
    return target.model_copy(update={key: folder / each for key, each in target if isinstance(each, Path)})


def expanded(value: Any, folder: Path) -> Any:
    """Replace each `${NAME}` and `${file:PATH}` in a target's settings."""
    if isinstance(value, dict):
        return {key: expanded(each, folder) for key, each in value.items()}
    if isinstance(value, list):
        return [expanded(each, folder) for each in value]
    return _REFERENCE.sub(partial(_referred_to, folder), value) if isinstance(value, str) else value


def _referred_to(folder: Path, reference: re.Match[str]) -> str:
    name = reference[1]
    if name is None:
        return "$"
    if name.startswith("file:"):
        try:
            data = (folder / name.removeprefix("file:")).read_bytes()
            text = decode_text(data)
        except (OSError, UnicodeDecodeError) as error:
            cause = getattr(error, "strerror", None) or "it is not text"
            raise Mistake("unreadable", f"{reference[0]} cannot be read: {cause}", "check the path") from None
    else:
        text = os.environ.get(name, "")
    if not text.strip():
        raise Mistake("missing-secret", f"{reference[0]} is not set, or is empty", "give it a value")
    return text.strip()


def kind_of(target: Exporter) -> str:
    """Return the name under which the target's exporter is registered."""
    own = f"{type(target).__module__}:{type(target).__name__}"
    return next((kind for kind, entry in kinds().items() if entry.value == own), type(target).__name__)


def _with_known_pagers(targets: dict[str, Notifier | Changer]) -> dict[str, Notifier | Changer]:
    notifiers = [name for name, each in targets.items() if isinstance(each, Notifier)]
    for name, target in targets.items():
        for pager in (target.on_failure or ()) if isinstance(target, Changer) else ():
            if pager not in notifiers:
                cause = f"`on_failure` names `{pager}`, which is not a target that notifies"
                raise Mistake("bad-value", cause, suggest(pager, notifiers), key=name)
    return targets


def _public_url(value: Any) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", str(value)):
        hint = "write where people reach the sidecar, such as https://tracepolicy.example.com"
        raise Mistake("bad-value", "`public_url` is not a URL with no login and no query", hint)
    return str(value)


PublicUrl = Annotated[str | None, PlainValidator(_public_url)]
Targets = Annotated[
    dict[Name, Annotated[Notifier | Changer, PlainValidator(_target)]], AfterValidator(_with_known_pagers)
]
