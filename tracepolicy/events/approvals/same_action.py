"""These keys tell which actions may be the same call: one's `keys_of` and the other's `keys_like` then share a key.

Two actions with call ids may be the same if their ids or their arguments are equal, unless their tools differ.
Otherwise they must have one tool, and arguments that are equal or unknown.
"""

from collections.abc import Hashable

from tracepolicy.events.approvals.markers import Action

_ANY = object()


def keys_of(action: Action) -> list[Hashable]:
    """Return the keys under which an action is filed."""
    tool, call_id, args = action.tool or None, action.call_id, action.canonical_args
    keys: list[Hashable] = [("tool", tool, bool(call_id), each) for each in (args, _ANY)]
    if call_id:
        keys += [key for each in (tool, _ANY) for key in (("id", each, call_id), ("args", each, args))]
        keys += [("id and args", call_id, each) for each in (args, _ANY)]
    return keys


def keys_like(action: Action) -> list[Hashable]:
    """Return the keys of the actions that may be the same as this one."""
    if not action.call_id:
        return [*keys_like_without_id(action), *(("tool", action.tool or None, True, each) for each in _like(action))]
    args = action.canonical_args
    by_args = [("args", tool, args) for tool in _tools(action)] if args else []
    return [*keys_with_its_id(action), *by_args, *keys_like_without_id(action)]


def keys_like_without_id(action: Action) -> list[Hashable]:
    """Return those of `keys_like` that belong to actions with no call id."""
    return [("tool", action.tool or None, False, each) for each in _like(action)]


def keys_with_its_id(action: Action) -> list[Hashable]:
    """Return those of `keys_like` that belong to actions with the same call id."""
    return [("id", tool, action.call_id) for tool in _tools(action)]


def keys_with_its_id_and_arguments(action: Action) -> list[Hashable]:
    """Return the keys of the actions of any tool that have the same call id, and no other arguments."""
    return [("id and args", action.call_id, each) for each in _like(action)]


def _like(action: Action) -> tuple[Hashable, ...]:
    args = action.canonical_args
    return (args, None) if args else (_ANY,)


def _tools(action: Action) -> tuple[Hashable, ...]:
    return (action.tool, None) if action.tool else (_ANY,)
