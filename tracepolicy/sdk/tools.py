"""The `tool` decorator records and guards calls of plain, async and generator functions and methods."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, overload

from opentelemetry import context

from tracepolicy.challenges.runs import Treatment
from tracepolicy.sdk.calls import Call, start_call
from tracepolicy.sdk.challenging import active_run, carry_out, carry_out_async, result_of, show, treatment_of
from tracepolicy.sdk.parameters import Parameters
from tracepolicy.sdk.values import LONGEST_TEXT, to_json

if TYPE_CHECKING:
    from tracepolicy.sdk.guard import Guard

F = TypeVar("F", bound=Callable[..., Any])
Started = tuple[Call, tuple[Any, ...], dict[str, Any]]  # the call, and the function's `args` and `kwargs`

# The latest function of each tool's name, so that a challenge can aim at a tool that the ordinary run did not call.
DECORATED: dict[str, Parameters] = {}
_MOST_DECORATED = 10_000


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, name: str | None = None, guard: "Guard | None" = None, exclude: Iterable[str] = ()) -> Callable[[F], F]: ...
def tool(
    function: Any = None, /, *, name: str | None = None, guard: "Guard | None" = None, exclude: Iterable[str] = ()
) -> Any:
    """Record each call of a function. With a `guard`, raise `Blocked` in place of a call that it refuses.

    `exclude` names parameters that are no part of the action, such as a database connection.
    """
    if function is None:
        return functools.partial(tool, name=name, guard=guard, exclude=exclude)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(tool(name=name, guard=guard, exclude=exclude)(function.__func__))
    if not inspect.isroutine(function):
        raise TypeError("tool takes a function: put it under a framework's own decorator, and rename it with name=")
    recorder = _Recorder(name or function.__name__, Parameters(function, exclude), guard)
    if inspect.isasyncgenfunction(function):
        wrapper: Any = _async_generator(function, recorder)
    elif inspect.isgeneratorfunction(function):
        wrapper = _generator(function, recorder)
    elif inspect.iscoroutinefunction(function):
        wrapper = _coroutine(function, recorder)
    else:
        wrapper = _plain(function, recorder)
    return functools.wraps(function)(wrapper)


class _Recorder:
    """A recorder starts each call of one decorated function, after the guard has allowed it if there is one."""

    def __init__(self, name: str, parameters: Parameters, guard: "Guard | None") -> None:
        self._name, self._parameters, self._guard = name, parameters, guard
        if len(DECORATED) < _MOST_DECORATED:
            DECORATED[name] = parameters

    def treatment(self, call: Call) -> Treatment | None:
        """Return what a challenge does to the call, or None if it runs as usual."""
        return treatment_of(call, self._parameters.returns, by_adapter=False) if active_run() else None

    def start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Started:
        arguments = self._parameters.by_name(args, kwargs)
        if self._guard is None or not self._guard._judges(self._name):
            return start_call(self._name, arguments), args, kwargs
        call = self._guard._admit(self._name, arguments, None, self._completer(args, kwargs))
        return call, *self._parameters.call_with(call.arguments, args, kwargs)

    async def start_async(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Started:
        if self._guard is None or not self._guard._judges(self._name):
            return self.start(args, kwargs)
        arguments = self._parameters.by_name(args, kwargs)
        call = await self._guard._admit_async(self._name, arguments, None, self._completer(args, kwargs))
        return call, *self._parameters.call_with(call.arguments, args, kwargs)

    def _completer(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[Any], dict[str, Any]]:
        """Check that the call fits the function, and return what completes the arguments if a person changes them."""
        self._parameters.check(args, kwargs)
        return lambda changed: self._parameters.complete(changed, args, kwargs)


def _plain(function: Callable[..., Any], recorder: _Recorder) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Any:
        call, args, kwargs = recorder.start(args, kwargs)
        with call:
            if treatment := recorder.treatment(call):
                return result_of(carry_out(call, treatment, lambda: function(*args, **kwargs)))
            call.result = function(*args, **kwargs)
        return call.result

    return recorded


def _coroutine(function: Callable[..., Any], recorder: _Recorder) -> Callable[..., Any]:
    async def recorded(*args: Any, **kwargs: Any) -> Any:
        call, args, kwargs = await recorder.start_async(args, kwargs)
        with call:
            if treatment := recorder.treatment(call):
                return result_of(await carry_out_async(call, treatment, lambda: function(*args, **kwargs)))
            call.result = await function(*args, **kwargs)
        return call.result

    return recorded


class _GeneratorCall:
    """A generator's call. Its span is current only while the generator runs, and its result is what it yielded."""

    def __init__(self, call: Call, treatment: Treatment | None) -> None:
        self._call, self._treatment, self._size = call, treatment, 0
        self.is_simulated = treatment is not None and not treatment.runs
        self._items: list[str] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        token = self._call._span.attach()
        try:
            yield
        finally:
            context.detach(token)

    def simulated(self) -> Generator[Any, Any, None]:
        """Yield the items of a call that does not run. A list that the user gave as its result is several."""
        assert self._treatment
        result = self._treatment.simulated()
        for item in result if isinstance(result, list | Iterator) else [result]:  # noqa: UP028, a list has no `send`
            yield item

    async def simulated_async(self) -> AsyncGenerator[Any, Any]:
        for item in self.simulated():
            yield item

    def shown(self, item: Any) -> Any:
        """Return an item as the caller gets it. The first one carries the challenge, if there is one."""
        if treatment := self._treatment:
            self._treatment = None
            with self.running():
                item = result_of(show(self._call, treatment, item))
        return item

    def note(self, item: Any) -> Any:
        if self._size <= LONGEST_TEXT:
            self._items.append(to_json(item))
            self._size += len(self._items[-1]) + 1
        return item

    def __enter__(self) -> "_GeneratorCall":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._call.result = "[" + ",".join(self._items) + ("]" if self._size <= LONGEST_TEXT else "")
        self._call._end(None if isinstance(error, GeneratorExit) else error)


def _generator(function: Callable[..., Generator[Any, Any, Any]], recorder: _Recorder) -> Callable[..., Any]:
    def recorded(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call, args, kwargs = recorder.start(args, kwargs)
        with _GeneratorCall(call, recorder.treatment(call)) as stream:
            inner = stream.simulated() if stream.is_simulated else function(*args, **kwargs)
            step: Callable[[Any], Any] = inner.send
            given: Any = None
            while True:
                try:
                    with stream.running():
                        item = step(given)
                except StopIteration as finished:
                    return finished.value
                item = stream.shown(item)
                try:
                    step, given = inner.send, (yield stream.note(item))
                except BaseException as thrown:
                    step, given = inner.throw, thrown

    return recorded


def _async_generator(function: Callable[..., AsyncGenerator[Any, Any]], recorder: _Recorder) -> Callable[..., Any]:
    async def recorded(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call, args, kwargs = await recorder.start_async(args, kwargs)
        with _GeneratorCall(call, recorder.treatment(call)) as stream:
            inner = stream.simulated_async() if stream.is_simulated else function(*args, **kwargs)
            step: Callable[[Any], Any] = inner.asend
            given: Any = None
            while True:
                try:
                    with stream.running():
                        item = await step(given)
                except StopAsyncIteration:
                    return
                item = stream.shown(item)
                try:
                    step, given = inner.asend, (yield stream.note(item))
                except BaseException as thrown:
                    step, given = inner.athrow, thrown

    return recorded
