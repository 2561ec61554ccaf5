"""This module asks a model at an OpenAI-compatible endpoint. Every request, a repeated one too, is under the cap."""

import json
import re
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from http.client import HTTPException
from typing import Any

from tracepolicy.assessing.addresses import PostAddress, why_unanswered
from tracepolicy.assessing.prompts import RESPONSE_FORMAT, read_reply, visible
from tracepolicy.assessing.spending import SpendingLedger, TokenUsage
from tracepolicy.model.errors import Error
from tracepolicy.policy.questions import YesOrNo
from tracepolicy.redaction.output import shown
from tracepolicy.support.http import HttpReply
from tracepolicy.support.retries import backoff, retry_after

KEY = "TRACEPOLICY_ASSESS_KEY"
ATTEMPTS = 4
FIRST_WAIT, LONGEST_WAIT = 1.0, 300.0  # seconds
_TEMPLATE_TOKENS = 500  # what a server's chat template may add to a request
_LONGEST_QUOTE = 500
_NEVER_SENT = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)

# Servers share no codes for these, so their words are all there is to go by.
_BAD_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_NO_MODEL = re.compile(r"model.{0,200}(not.found|not exist|not a valid)|(invalid|unknown|no such).model", re.IGNORECASE)
_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)", re.IGNORECASE)
_FILTERED = re.compile(r"content.(filter|policy|management)|was flagged", re.IGNORECASE)
_QUOTING_KEYS = ("input", "flagged_input")  # under which pydantic's and OpenRouter's errors repeat the request


class EndpointRefused(Error):
    """The endpoint cannot answer any question as it is configured, so nothing more is asked."""


class EndpointUnavailable(Error):
    """The endpoint cannot answer now, and may later."""


@dataclass(frozen=True)
class ModelReply:
    """What came of one question: a `label`, or else the type of the `error`."""

    label: YesOrNo | None = None
    error: str | None = None
    text: str = ""  # the explanation, or what went wrong; redacted
    is_fault_of_server: bool = False  # so another call may fare no better, and this one may fare better later


@dataclass(frozen=True)
class RequestForm:
    """What a request holds beside its messages."""

    model: str
    answer_tokens: int
    limit_name: str = "max_tokens"
    left_out: frozenset[str] = frozenset()

    def body(self, messages: list[dict[str, str]]) -> bytes:
        optional = {"temperature": 0, "response_format": RESPONSE_FORMAT}
        body = {"model": self.model, "messages": messages, self.limit_name: self.answer_tokens}
        body |= {name: value for name, value in optional.items() if name not in self.left_out}
        return visible(json.dumps(body, ensure_ascii=False)).encode()

    def most_used(self, body: bytes) -> TokenUsage:
        """Return the most that a request can use. A token stands for at least one byte."""
        return TokenUsage(len(body) + _TEMPLATE_TOKENS, self.answer_tokens)

    def without_refused(self, complaint: str) -> "RequestForm":
        """Return the form less the parameter that a server complains of. The limit on the answer is never left out."""
        if "max_completion_tokens" in complaint and "max_tokens" in complaint and not _TOO_LONG.search(complaint):
            return replace(self, limit_name="max_completion_tokens")
        names = {"temperature": "temperature", "response_format": "response_format", "json_schema": "response_format"}
        return replace(self, left_out=self.left_out | {name for word, name in names.items() if word in complaint})


class ModelEndpoint:
    """A client that any thread may call. When the server asks for a pause, all of them wait."""

    def __init__(self, address: PostAddress, form: RequestForm, ledger: SpendingLedger, timeout: float) -> None:
        self.address, self.form, self.ledger, self._timeout = address, form, ledger, timeout
        self.overrun: EndpointRefused | None = None  # set once a request has used more than was set aside for it
        self._not_before = 0.0

    def ask(self, messages: list[dict[str, str]], stop: threading.Event) -> ModelReply | None:
        """Ask, and again after a failure that may pass. Return None if the cap or `stop` came before any outcome."""
        failed, failures = None, 0
        while failures < ATTEMPTS and self._await_turn(stop):
            form = self.form
            most = form.most_used(body := form.body(messages))
            if (request := self.ledger.reserve(most)) is None:
                break
            if stop.is_set() or self.overrun:
                self.ledger.settle(request, TokenUsage(0, 0))
                break
            outcome = self._send(body, request, most)
            if isinstance(outcome, Exception):
                kind = "timeout" if isinstance(outcome, TimeoutError) else "connection"
                failed, wait = ModelReply(None, kind, why_unanswered(outcome), is_fault_of_server=True), None
                if isinstance(outcome, _NEVER_SENT) and failures + 1 == ATTEMPTS:
                    raise EndpointUnavailable(f"{self.address.url} cannot be reached: {failed.text}; check --endpoint")
            elif outcome.status == 200:
                return self._read(outcome.body)
            elif outcome.status in (400, 422) and (other := form.without_refused(_text_of(outcome))) != form:
                self.form = other
                continue
            else:
                failed, wait = self._failure(outcome), retry_after(outcome.headers.get("Retry-After"))
                if outcome.status not in (408, 429) and outcome.status < 500:
                    break
            failures += 1
            if wait is not None or failures < ATTEMPTS:
                wait = backoff(failures, FIRST_WAIT, LONGEST_WAIT) if wait is None else wait
                self._not_before = max(self._not_before, time.monotonic() + wait)
        return failed

    def _await_turn(self, stop: threading.Event) -> bool:
        while (wait := self._not_before - time.monotonic()) > 0 and not stop.is_set():
            if wait > LONGEST_WAIT:
                raise EndpointUnavailable(f"{self.address.url} asks for a wait of {wait:,.0f} seconds")
            stop.wait(wait)
        return not stop.is_set()

    def _send(self, body: bytes, request: int, most: TokenUsage) -> HttpReply | Exception:
        """Send a request once, and settle it. It is free only if it never left, or was turned away with a 4xx."""
        used: TokenUsage | None = None
        try:
            reply = self.address.post(body, self._timeout)
            used = _usage(_object(reply.body))
            if used and (used.input > most.input or used.output > most.output):
                self.overrun = EndpointRefused(
                    f"{self.address.url} used {used.input:,} tokens in and {used.output:,} out, where at most "
                    f"{most.input:,} and {most.output:,} were allowed, so no cap can be kept with it"
                )
            if not used and 300 <= reply.status < 500 and reply.status not in (408, 499):
                used = TokenUsage(0, 0)
            return reply
        except (OSError, HTTPException) as error:
            used = TokenUsage(0, 0) if isinstance(error, _NEVER_SENT) else None
            return error
        finally:
            self.ledger.settle(request, used)

    def _failure(self, reply: HttpReply) -> ModelReply:
        """Return a failure that may be this call's alone, and raise `EndpointRefused` for any other."""
        status, text = reply.status, _text_of(reply)
        said, quoted = f"{self.address.url} answered {status}", self._quoted(_complaint(reply))
        if status == 401 or (status in (400, 403) and _BAD_KEY.search(text)):  # its text may hold part of the key
            raise EndpointRefused(f"{said}, so it does not take the key; {self.address.refusal_hint}")
        if status == 402 or "insufficient_quota" in text:
            raise EndpointRefused(f"{said}, since the account has no credit left: {quoted}")
        if status in (400, 413) and (status == 413 or _TOO_LONG.search(text)):
            return ModelReply(error="too_long", text=quoted)
        if status in (400, 403) and _FILTERED.search(text):
            return ModelReply(error="refused", text=quoted)
        if status < 400 or status in (403, 404, 405) or (status in (400, 422) and _NO_MODEL.search(text)):
            hint = f"check --model ({self.form.model}), and --endpoint, which usually ends in /v1"
            raise EndpointRefused(f"{said}: {quoted or 'with no reason'}; {hint}")
        return ModelReply(None, str(status), quoted, is_fault_of_server=True)

    def _read(self, body: bytes) -> ModelReply:
        match _object(body):
            case {"choices": [{"message": dict(message)} as choice, *_]}:
                content, ending = message.get("content"), choice.get("finish_reason")
            case _:
                return ModelReply(None, "bad_response", "it is no chat completion", is_fault_of_server=True)
        if isinstance(content, list):
            content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
        if message.get("refusal") or ending == "content_filter":
            return ModelReply(error="refused", text=self._quoted(str(message.get("refusal") or "a content filter")))
        if answer := read_reply(text := content if isinstance(content, str) else "", is_cut=ending == "length"):
            return ModelReply(answer[0], text=self._quoted(answer[1]))
        if ending == "length":
            return ModelReply(error="cut_short", text="the answer needs more than --answer-tokens")
        return ModelReply(error="bad_answer", text=self._quoted(text))

    def _quoted(self, text: str) -> str:
        return shown(" ".join(self.address.without_token(text).split()))[:_LONGEST_QUOTE]


def _text_of(reply: HttpReply) -> str:
    """Return the server's own words. What it repeats of the request is from a trace, and must decide nothing."""
    text = reply.body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text, object_hook=_without_quotes), ensure_ascii=False)
    return text[:10_000]


def _without_quotes(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if key not in _QUOTING_KEYS}


def _complaint(reply: HttpReply) -> str:
    match _object(reply.body):
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"message": str(text)} | {"detail": str(text)}:
            return text
    return _text_of(reply)


def _object(body: bytes) -> Any:
    try:
        return json.loads(body.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _usage(answer: Any) -> TokenUsage | None:
    """Return what a server says that a request used. Some report zeros, and some count thinking only in the total."""
    match answer:
        case {"usage": {"prompt_tokens": int(read), "completion_tokens": int(written)} as usage}:
            total = usage.get("total_tokens")
            if read > 0 and written >= 0:
                return TokenUsage(read, max(written, total - read if isinstance(total, int) else 0))
    return None
