"""This module knows the files that Claude Code and Codex keep beside their sessions, and that record no run."""

import re
from typing import Any

_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PATHS = (
    rf"{_UUID}/(tool-results/.*|workflows/.*\.js(on)?|subagents/.*(\.meta\.json|\.jsonl\.record|/journal\.jsonl))",
    rf"(file-history|session-env|image-cache|tasks)/{_UUID}/([0-9a-f]+@v\d+|[^/]*\.(sh|png)|\d+\.json)",
    rf"todos/{_UUID}[^/]*\.json|debug/({_UUID}\.txt|latest)|paste-cache/[0-9a-f]+\.txt",
    r"(memory|memories|plans)/[^/]*\.md|shell[-_]snapshots/[^/]*\.(sh|ps1)|plugins/(cache|marketplaces|repos|store)/.*",
    r"\.(claude|codex)/((skills|agents|commands|prompts|rules|local|vendor_imports)/.*|[^/]*\.(md|sh|toml))",
    r"\.codex/(\w+_\d+\.sqlite(-shm|-wal)?|installation_id)",
)
_OTHER_FILE = re.compile(rf"(^|/)({'|'.join(_PATHS)})$")
# Claude Code's history of prompts, Codex's, and Codex's list of named sessions.
_INDEX_KEYS = (
    {"display", "pastedContents", "timestamp", "project"},
    {"session_id", "ts", "text"},
    {"id", "thread_name", "updated_at"},
)


def is_kept_beside_sessions(path: str) -> bool:
    """Tell whether a file is a coding agent's note, backup, plugin or saved output, which may hold any text."""
    return _OTHER_FILE.search(path.replace("\\", "/")) is not None


def is_index_entry(document: Any) -> bool:
    """Tell whether a document is a line of a coding agent's list of its prompts or sessions."""
    return isinstance(document, dict) and document.keys() - {"sessionId"} in _INDEX_KEYS
