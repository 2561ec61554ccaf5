"""This command installs a framework, runs its program against the scripted model and stores the trimmed captures."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

import click
import zstandard
from aiohttp import web
from server import Server
from trim import trimmed

HERE = Path(__file__).resolve().parent
SETTINGS = tomllib.loads((HERE / "frameworks.toml").read_text())
SCRIPTS = json.loads((HERE / "scenarios.json").read_text())["scripts"]


def install(framework, home):
    """Install the pinned packages and the programs under `home`, and return the command that runs the program."""
    # Node finds packages from where the program lies, so the programs are copied next to them.
    shutil.copytree(HERE / "programs", home / "programs", dirs_exist_ok=True)
    shutil.copy(HERE / "scenarios.json", home)
    program = home / "programs" / framework["program"]
    if program.suffix == ".mjs":
        npm = ["npm", "install", "--prefix", home, "--silent", "--ignore-scripts", "--no-audit", "--save-exact"]
        subprocess.run([*npm, *framework["packages"]], check=True)
        return ["node", program]
    python = home / "venv" / "bin" / "python"
    subprocess.run(["uv", "venv", "--quiet", "--allow-existing", home / "venv"], check=True)
    packages = framework["packages"] + framework.get("exporter", SETTINGS["exporter"])
    subprocess.run(["uv", "pip", "install", "--quiet", "--python", python, *packages], check=True)
    return [python, program]


async def run(command, script, variables, home):
    """Run a program and return what it exported, by signal. Fail unless its tools ran just as the script says."""
    server = Server(SCRIPTS[script])
    runner = web.ServerRunner(web.Server(server.handle))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    # Nothing but PATH is inherited, so no key or endpoint of the caller's reaches the framework.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "SCRIPT": script, "OPENAI_BASE_URL": f"{url}/v1"}
    environment |= dict.fromkeys(["OTEL_EXPORTER_OTLP_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY"], url)
    environment |= SETTINGS["environment"] | variables
    try:
        options = {"env": environment, "cwd": home, "capture_output": True, "text": True, "timeout": 180}
        done = await asyncio.to_thread(subprocess.run, command, **options)
    finally:
        await runner.cleanup()
    ran = [json.loads(line.removeprefix("ran ")) for line in done.stdout.splitlines() if line.startswith("ran ")]
    if server.unexpected:
        raise click.ClickException(f"The program made unexpected requests: {server.unexpected}")
    if done.returncode or ran != server.script["calls"] or not server.received["traces"]:
        output = done.stdout + done.stderr
        raise click.ClickException(f"The program failed, left its script or sent no spans:\n{output}")
    click.echo(f"  {len(ran)} tool calls, {server.turns} model calls")
    return server.received


@click.command()
@click.argument("folder", type=click.Choice(list(SETTINGS["frameworks"])))
@click.option("--keep", type=click.Path(path_type=Path), help="Install under this folder and leave it for next time.")
def main(folder, keep):
    """Make the captures of FOLDER again."""
    framework = SETTINGS["frameworks"][folder]
    target = HERE.parent / folder
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        home = (Path(keep or temporary) / folder).resolve()
        command = install(framework, home)
        for scenario, variables in framework["scenarios"].items():
            click.echo(f"{folder}/{scenario}")
            script = "edges" if scenario.startswith("edges") else "basic"
            received = asyncio.run(run(command, script, framework.get("environment", {}) | variables, home))
            for suffix, requests in (("", received["traces"]), (".logs", received["logs"])):
                text = "".join(json.dumps(trimmed(each, home), separators=(",", ":")) + "\n" for each in requests)
                if text:
                    (target / f"{scenario}{suffix}.jsonl.zst").write_bytes(zstandard.compress(text.encode(), 19))


if __name__ == "__main__":
    main()
