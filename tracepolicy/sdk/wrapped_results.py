"""These functions carry out a challenge on a result that a framework has wrapped, in a message or in content blocks.

A challenge alters only what the model reads. The wrapping stays whole, or the framework would refuse it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from tracepolicy.challenges.runs import Shown, Treatment
from tracepolicy.sdk.calls import Call
from tracepolicy.sdk.challenging import show

_BLOCK_TYPES = (
    *("text", "image", "image_url", "audio", "video", "file", "document", "resource", "resource_link"),
    *("input_text", "input_image", "input_file"),
)


class Unwrapped(NamedTuple):
    """What the model reads of a result, and the way to put another value in its place."""

    payload: Any
    wrap: Callable[[Any], Any] = lambda payload: payload


def unwrap_blocks(content: Any) -> Unwrapped:
    """Return the first text of a content block or a list of them, or None if they have none. Other data is itself."""
    blocks = content if isinstance(content, list | tuple) else [content]
    if not blocks or not all(_field(each, "type") in _BLOCK_TYPES for each in blocks):
        return Unwrapped(content)
    at = next((at for at, each in enumerate(blocks) if isinstance(_field(each, "text"), str)), None)
    if at is None:
        return Unwrapped(None, lambda _: content)

    def wrap(text: str) -> Any:
        block = blocks[at]
        block = block | {"text": text} if isinstance(block, dict) else block.model_copy(update={"text": text})
        return [*blocks[:at], block, *blocks[at + 1 :]] if blocks is content else block

    return Unwrapped(_field(blocks[at], "text"), wrap)


def _field(block: Any, name: str) -> Any:
    if isinstance(block, dict):
        return block.get(name)
    return getattr(block, name, None) if hasattr(block, "model_copy") else None


def show_wrapped(call: Call, treatment: Treatment, unwrapped: Unwrapped) -> Shown:
    """Do what `show` does, and wrap the result again. A call that failed or paused by itself carries no challenge."""
    if call._error or call._forwarding.error or call._forwarding.blocked_by:
        treatment.failed()
    shown = show(call, treatment, unwrapped.payload)
    return shown if shown.error is not None else Shown(unwrapped.wrap(shown.result))
