"""What the commands share: errors, output and the progress bar."""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from itertools import islice
from typing import Any

import click

from tracepolicy.model.errors import Error, PolicyError
from tracepolicy.model.quantities import DEFAULT_MEMORY, parse_share, parse_size, parse_time
from tracepolicy.model.text import counted, printable

BAD_USAGE = 2
_QUIET_SECONDS = 1.0

traces_argument = click.argument("traces", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False))


class Parsed(click.ParamType[Any]):
    """An option's type, from a function that raises `ValueError`."""

    def __init__(self, name: str, parse: Callable[[str], Any]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(printable(str(error)), param, ctx)


TIME, SHARE, SIZE = Parsed("time", parse_time), Parsed("share", parse_share), Parsed("size", parse_size)
_TRACES_OPTIONS = {
    "since": click.option("--since", type=TIME, help="Report from this time on: 2026-09-30T10:00Z, or 7d for ago."),
    "until": click.option("--until", type=TIME, help="Report up to this time."),
    "sample": click.option("--sample", type=SHARE, help="Report on this share of episodes, the same ones every time."),
    "memory_limit": click.option(
        "--memory-limit",
        type=SIZE,
        default=f"{DEFAULT_MEMORY // 10**9}GB",
        show_default=True,
        envvar="TRACEPOLICY_MEMORY_LIMIT",
        help="Larger input goes through partitions on disk.",
    ),
    "cluster": click.option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    "scratch": click.option(
        "--scratch",
        metavar="DIR|URL",
        envvar="TRACEPOLICY_SCRATCH",
        help="Where partitions go. A cluster needs a place that all workers share.",
    ),
}


def traces_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds TRACES and the options that go with them, and passes them all as one `Traces` named `traces`."""

    @wraps(command)
    def with_traces(*arguments: Any, traces: tuple[str, ...], **options: Any) -> None:
        from tracepolicy.offline.traces import Traces

        chosen = {name: options.pop(name) for name in _TRACES_OPTIONS}
        if chosen["since"] and chosen["until"] and chosen["since"] >= chosen["until"]:
            raise click.UsageError("--since must be earlier than --until")
        with progress_bar() as progress:
            command(*arguments, traces=Traces(traces, progress=progress, **chosen), **options)

    decorated: Callable[..., None] = with_traces
    for add in (traces_argument, *reversed(_TRACES_OPTIONS.values())):
        decorated = add(decorated)
    return decorated


class Commands(click.Group):
    """Ends any failure with status 2, since 1 means a violation."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Only the program comes this way, so these settings touch no process that imports us."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start a thread a core, and we use none
        gc.set_threshold(50_000, 10, 10)  # by default, a tenth of start-up goes to collecting nothing
        atexit.register(gc.freeze)  # and as much again at the end
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that partitions on disk are removed
        return super().__call__(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except (KeyboardInterrupt, click.Abort):
            ctx.exit(130)
        except PolicyError as error:
            click.echo(f"{error}\n\n{counted(len(error.diagnostics), 'error')}", err=True)
        except Error as error:
            warn(f"error: {error}")
        except OSError as error:
            warn(f"error: {error.filename or 'output'}: {error.strerror}")
        except BaseException as error:  # Polars' panics are no `Exception`
            if isinstance(error, SystemExit) or os.environ.get("TRACEPOLICY_DEBUG"):
                raise
            warn(f"error: tracepolicy failed, so nothing was judged: {type(error).__name__}: {error}")
            warn("This is a fault in tracepolicy. Set TRACEPOLICY_DEBUG=1 to see where.")
        raise click.exceptions.Exit(BAD_USAGE)


def warn(text: str) -> None:
    click.echo(printable(text), err=True)


@contextmanager
def _reader_may_leave() -> Iterator[None]:
    """`| head` must not change the exit status."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_lines(lines: Iterable[str]) -> None:
    """In colour only on a terminal."""
    remaining, encoding = iter(lines), sys.stdout.encoding or "utf-8"
    with _reader_may_leave():
        while block := list(islice(remaining, 1000)):
            text = "\n".join(block).encode(encoding, "backslashreplace").decode(encoding)
            click.echo(text, color=False if os.environ.get("NO_COLOR") else None)


def print_data(pieces: Iterable[str | bytes]) -> None:
    """UTF-8, whatever the terminal's encoding."""
    with _reader_may_leave():
        for piece in pieces:
            sys.stdout.buffer.write(piece.encode() if isinstance(piece, str) else piece)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None] | None]:
    """Shows on a terminal, once a run has taken long enough to need it. A stage with no name takes it away."""
    if not sys.stderr.isatty():
        yield None
        return
    started = time.monotonic()
    bar: Any = None
    with ExitStack() as stack:

        def show(stage: str, done: int, total: int) -> None:
            nonlocal bar
            if not stage:
                stack.close()
                bar = None
            elif bar is None and time.monotonic() - started > _QUIET_SECONDS:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(stage)
            if bar:
                bar.update(bar.task_ids[0], completed=done, total=total or None, description=stage)

        yield show
