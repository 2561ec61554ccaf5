"""A stdio server with no MCP library: `scripted.py FOLDER`.

It appends each line that it gets to `received`, and lists the pages of tools in `tools.json`. A request is answered
with the lines in its `say`, in which ID stands for its id, or else with a plain result.
"""

import json
import sys
from pathlib import Path

folder = Path(sys.argv[1])


def answer(message):
    params = message.get("params") or {}
    if (lines := params.get("_meta", {}).get("say")) is not None:
        return [line.replace("ID", json.dumps(message.get("id"))) for line in lines]
    if "id" not in message or "method" not in message:
        return []
    result = {"content": [{"type": "text", "text": "done"}]}
    if message["method"] == "tools/list":
        pages, page = json.loads((folder / "tools.json").read_text()), int(params.get("cursor", 0))
        result = {"tools": pages[page]} | ({"nextCursor": str(page + 1)} if page + 1 < len(pages) else {})
    return [json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result})]


for line in sys.stdin.buffer:
    with (folder / "received").open("ab") as received:
        received.write(line)
    got = json.loads(line)
    said = [f"[{','.join(part for each in got for part in answer(each))}]"] if isinstance(got, list) else answer(got)
    sys.stdout.buffer.write("".join(f"{each}\n" for each in said).encode())
    sys.stdout.flush()
