"""This command adds what has become public to `surface.txt`. With `--print` it only prints every fact."""

import os
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tests.surface import declarations, outputs, python_api, recording, sample, sidecar, snapshot


def collect():
    """Return every fact. It sets up tracing for the whole process, so tests run it in a process of its own."""
    for name in [name for name in os.environ if name.startswith(("TRACEPOLICY_", "OTEL_"))]:
        del os.environ[name]
    with TemporaryDirectory() as folder, chdir(folder):
        sample.write_files()
        with sidecar.started(Path(folder)) as running:  # it starts up while the rest is collected
            facts = {*python_api.facts(), *declarations.facts(), *outputs.facts(), *recording.facts()}
            return facts | set(sidecar.facts(running))


@click.command(help=__doc__)
@click.option("--print", "only_print", is_flag=True)
def main(only_print):
    current = collect()
    if only_print:
        click.echo("\n".join(sorted(current)))
        return
    for fact in sorted(snapshot.update(current)):
        click.echo(f"added: {fact}")
    sys.exit(snapshot.differences(snapshot.read(), current) or 0)


if __name__ == "__main__":
    main()
