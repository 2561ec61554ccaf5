"""This module gives commands `--format` and `--output`, and writes their reports there."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tracepolicy.cli.common import Command, print_data, print_lines, warn
from tracepolicy.support.files import replacing

if TYPE_CHECKING:
    from tracepolicy.auditing.audit import Audit
    from tracepolicy.reports.document import Document
    from tracepolicy.reports.formats import Extras

_SUFFIXES = {
    "text": (".txt", ".log"),
    "json": (".json",),
    "jsonl": (".jsonl", ".ndjson"),
    "csv": (".csv",),
    "parquet": (".parquet",),
    "markdown": (".md", ".markdown"),
    "junit": (".xml",),
    "sarif": (".sarif", ".sarif.json"),
    "html": (".html", ".htm"),
    "ocsf": (".ocsf", ".ocsf.json", ".ocsf.jsonl", ".ocsf.ndjson"),
}
FORMATS = tuple(_SUFFIXES)
_FINDINGS_ONLY = ("jsonl", "csv", "parquet", "ocsf")

all_option = click.option(
    "--all", "everything", is_flag=True, help="Leave out no finding or timeline for the sake of size."
)
text_or_json_option = click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format to write.",
)


def output_option(command: Command) -> Command:
    """Give a command `output`, a path or None, which is checked before the command starts."""

    @click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, writable=True, readable=False, allow_dash=True, path_type=Path),
        help="Write to this file and not to standard output.",
    )
    @functools.wraps(command)
    def with_output(*arguments: Any, output: Path | None, **options: Any) -> Any:
        output = None if output == Path("-") else output
        if output and not output.parent.is_dir():
            raise click.BadParameter(f"there is no folder {output.parent}", param_hint="--output")
        if output and output.is_file() and any(map(output.samefile, _inputs())):
            raise click.BadParameter(f"{output} is also an input, and would be lost", param_hint="--output")
        return command(*arguments, output=output, **options)

    return with_output


def output_options(*formats: str) -> Callable[[Command], Command]:
    """Return a decorator that gives a command `output`, and `form`, which is one of `formats`."""

    def decorate(command: Command) -> Command:
        @click.option(
            "--format",
            "form",
            type=click.Choice(formats),
            help=f"The format to write.  [default: by the suffix of --output, else {formats[0]}]",
        )
        @output_option
        @functools.wraps(command)
        def with_format(*arguments: Any, form: str | None, output: Path | None, **options: Any) -> Any:
            form = form or (_format_of(output, formats) if output else formats[0])
            if form == "parquet" and not output and sys.stdout.isatty():
                raise click.UsageError("the format parquet is not text; name a file with --output")
            return command(*arguments, form=form, output=output, **options)

        return with_format

    return decorate


def _inputs() -> list[str | Path]:
    """Return the files that the command's other options and arguments name."""
    given = {
        name: value for name, value in click.get_current_context().params.items() if name not in ("form", "output")
    }
    named = (each for value in given.values() for each in (value if isinstance(value, tuple) else [value]))
    return [each for each in named if isinstance(each, str | Path) and os.path.isfile(each)]  # noqa: PTH113 (never raises)


def _format_of(output: Path, formats: tuple[str, ...]) -> str:
    name = output.name.lower()
    # The last match, since a SARIF or OCSF file's name may end in .json too.
    named = [form for form, suffixes in _SUFFIXES.items() if name.endswith(suffixes)]
    if not named and not output.suffix:
        return formats[0]
    if not named or named[-1] not in formats:
        cause = f"this command writes no {named[-1] if named else output.suffix}, only {', '.join(formats)}"
        raise click.BadParameter(f"{cause}; --format names one whatever the suffix", param_hint="--output")
    return named[-1]


def write_lines(lines: Iterable[str], output: Path | None) -> None:
    """Write lines that are styled for a terminal. A file gets them without colour."""
    if output:
        write_data((f"{click.unstyle(line)}\n" for line in lines), output)
    else:
        print_lines(lines)


def write_data(pieces: Iterable[str | bytes], output: Path | None) -> None:
    """Write to `output`, or else to standard output.

    A file is replaced only once the report is whole, so that a failed run leaves no partial report to be trusted.
    """
    if not output:
        print_data(pieces)
    elif output.exists() and not output.is_file():  # a pipe or a device
        _write(pieces, output)
    else:
        try:
            with replacing(output) as draft:
                _write(pieces, draft)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(output)) from error


def write_json(data: object, output: Path | None, indent: int) -> None:
    """Write a report as one JSON document, with its secrets hidden."""
    from tracepolicy.redaction.output import shown_data

    write_data([json.dumps(shown_data(data), indent=indent, default=str), "\n"], output)


def print_json(data: object) -> None:
    """Print what a store holds as one line of JSON. It was redacted when it was stored."""
    print_data([json.dumps(data), "\n"])


def _write(pieces: Iterable[str | bytes], path: Path) -> None:
    with path.open("wb") as file:
        file.writelines(piece.encode() if isinstance(piece, str) else piece for piece in pieces)


def write_document(document: "Document", form: str, output: Path | None, audit: "Audit | None" = None) -> None:
    """Write a document as text, Markdown or HTML. Given `audit`, HTML has a timeline for each episode that it names."""
    if form == "markdown":
        from tracepolicy.reports.markdown import markdown

        write_data(markdown(document), output)
    elif form == "html":
        from tracepolicy.reports.html import document_page

        write_data([document_page(document, audit=audit and audit.for_people)], output)
    else:
        from tracepolicy.reports.text import document_lines

        write_lines(document_lines(document), output)


def write_audit(audit: "Audit", form: str, output: Path | None, extras: "Extras") -> None:
    """Write an audit in any format. What the format has no place for, or a file would hide, goes to standard error."""
    from tracepolicy.reports.audit_summary import audit_document
    from tracepolicy.reports.formats import WRITERS, in_words
    from tracepolicy.reports.incident_log import incident_log
    from tracepolicy.reports.provenance import Provenance

    extras = replace(extras, sections=[*extras.sections, Provenance.of(audit).section(everything=extras.everything)])
    if form == "text":
        write_lines(incident_log(in_words(audit, extras), extras.sections, everything=extras.everything), output)
    else:
        write_data(WRITERS[form](audit, extras), output)
    if output or form != "text":
        for error in audit.errors:
            warn(f"error: {error}")
    if form in _FINDINGS_ONLY:
        for warning in (*audit.gaps, *audit.warnings, *extras.warnings):
            warn(f"warning: {warning}")
    if output:
        document = audit_document(audit.for_people)
        warn(f"{document.verdict.text}  {document.headline}")
