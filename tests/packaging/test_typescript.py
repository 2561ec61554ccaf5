"""The TypeScript client in the docs compiles against types from the served OpenAPI document, and works."""

import json
import re
import subprocess
from pathlib import Path

from tests.servers import program
from tests.sidecars import serving
from tests.support import ROOT

POLICY = "rules: [{id: small, when: {tool: pay}, forbid: args.amount > 100}]"
USE = """
for (const amount of [5, 500]) console.log(await guard("c", "pay", { amount }).then(() => "ran", String));

const { data } = await sidecar.GET("/api/v1/episodes", { params: { query: { limit: 1 } } });
console.log(typeof data?.has_more);

export const misspelt = () => [
  // @ts-expect-error: the types are not `any`
  data?.episodes[0].cals,
  // @ts-expect-error: `tool` is required
  sidecar.POST("/api/v1/decide", { body: { episode: "c" } }),
];
"""


def test_the_documented_client(tmp_path):
    generator = Path(program("openapi-typescript"))
    modules = next(each for each in generator.resolve().parents if each.name == "node_modules")
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "package.json").write_text(json.dumps({"type": "module"}))
    (source,) = re.findall(r"(?s)```ts\n(.*?)```", (ROOT / "docs" / "install.md").read_text())

    def run(*line):
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    with serving(tmp_path / "sidecar-data", POLICY) as live:
        (tmp_path / "openapi.json").write_bytes(live.get("/api/v1/openapi.json").body)
        (tmp_path / "client.ts").write_text(source.replace("http://127.0.0.1:9464", live.url) + USE)
        run(generator, "openapi.json", "--output", "sidecar.d.ts")
        options = "--strict", "--skipDefaultLibCheck", "--module", "nodenext", "--target", "es2022"
        run(modules / ".bin" / "tsc", *options, "client.ts")
        allowed, denied, listed = run(program("node"), "client.js").splitlines()
    assert (allowed, listed) == ("ran", "boolean")
    assert "(rule small)" in denied
