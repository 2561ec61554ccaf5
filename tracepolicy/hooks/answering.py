"""This module answers one hook in time, whatever happens.

An agent runs the call if its hook crashes or is late. So the work is done by a thread that may hang or fail, in a name
look-up, on a slow answer or on input that never ends, while the calling thread only watches the clock.
"""

import signal
import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

from tracepolicy.hooks.agents import Agent, HookReply
from tracepolicy.hooks.client import encode
from tracepolicy.hooks.inquiry import Inquiry, is_pending
from tracepolicy.hooks.options import HookOptions
from tracepolicy.model.rulings import Ruling, unchecked
from tracepolicy.model.text import printable

_WHILE_DOWN = (
    "Do not try again yet. Tell the user to start `tracepolicy serve` with their policy, "
    "or to turn this check off with `tracepolicy hook uninstall`."
)
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP") if hasattr(signal, name)]


def answer(agent: Agent, options: HookOptions, read: Callable[[], bytes]) -> HookReply:
    """Return the reply to what `read` gives. With no objection it is empty, so the agent's own prompt stays."""
    ruling = _rule_in_time(inquiry := Inquiry(agent, options), read)
    if ruling.allowed:
        return HookReply()
    text = _for_the_model(ruling, inquiry.added)
    return agent.denial(printable(f"{text}. {_WHILE_DOWN}" if inquiry.is_sidecar_down else text))


def _rule_in_time(inquiry: Inquiry, read: Callable[[], bytes]) -> Ruling:
    news: SimpleQueue[str] = SimpleQueue()  # the one kind of queue that a signal's handler may write to

    def work() -> None:
        try:
            inquiry.run(read, lambda: news.put("ruled"))
        except BaseException as error:
            inquiry.fail(error)
        finally:
            news.put("done")

    before = {each: signal.signal(each, lambda *_: news.put("stopped")) for each in _SIGNALS}
    try:
        threading.Thread(target=work, daemon=True).start()
        while (left := inquiry.deadline - time.monotonic()) > 0:
            try:
                latest = news.get(timeout=left)
            except Empty:
                continue  # the deadline is later once the call waits for a person
            if latest == "stopped":
                return unchecked("the tool", "the hook was stopped", fail_open=False)
            if latest == "done":
                break
        return inquiry.ruling()
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _for_the_model(ruling: Ruling, added: tuple[str, ...]) -> str:
    approval = ruling.approval
    if ruling.decision == "deny":
        return f"The call was not run, because it is not allowed: {ruling.reason}"
    text = f"The call was not run, because it needs a person's approval: {ruling.reason}"
    if approval and approval.arguments is not None:
        # A hook can change arguments only by also skipping the agent's own permission prompt.
        changed = encode({name: value for name, value in approval.arguments.items() if name not in added}).decode()
        told = "The call was not run, because a person approved it with other arguments"
        return f"{told}. To go on, call it with exactly these: {changed}"
    if approval and is_pending(ruling):
        place = f"at {approval.url}" if approval.url else f"in the sidecar's inbox as {approval.id}"
        return (
            f"{text}. It is waiting {place}. Tell the user, and make exactly the same call again once it is approved."
        )
    return text
