"""`triage` and `silence` share these options, which say whether to work on a store's folder or through the API."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from tracepolicy.cli.common import Command
from tracepolicy.cli.option_types import Parsed
from tracepolicy.cli.options import data_option


def _text(given: str) -> str:
    try:
        given.encode()
    except UnicodeError:
        raise ValueError("it is not UTF-8") from None
    return given


TEXT = Parsed("text", _text)


def operator_options(arguments: str) -> Callable[[Command], Command]:
    """Give a command its `operator`, and as `words` the arguments after STORE, which the help calls `arguments`."""

    def decorate(command: Command) -> Command:
        @data_option
        @click.option(
            "--url", metavar="URL", help="Ask this sidecar in place of STORE, with TRACEPOLICY_OPERATOR_TOKEN."
        )
        @click.argument("words", metavar=f"STORE {arguments}".strip(), nargs=-1)
        @wraps(command)
        def with_operator(data: Path | None, url: str | None, words: tuple[str, ...], **options: Any) -> None:
            is_named = data is not None or url is not None
            if (data is not None and url is not None) or not (is_named or (words and words[0])):
                raise click.UsageError("name one store, such as data/, or a sidecar with --url")
            rest = [TEXT.convert(each, None, None) for each in (words if is_named else words[1:])]
            if bool(rest) != bool(arguments):
                wanted = f"and then {arguments}" if arguments else "and nothing else"
                raise click.UsageError(f"name one store, such as data/, or a sidecar with --url, {wanted}")

            from tracepolicy.cli.operators import ApiOperator, StoreOperator

            operator = StoreOperator(data or Path(words[0])) if url is None else ApiOperator(url)
            command(operator=operator, **options, **({"words": rest} if arguments else {}))

        return with_operator

    return decorate
