"""The snapshot is compared with the facts that hold now, and only ever grows."""

from pathlib import Path

SNAPSHOT = Path(__file__).with_name("surface.txt")
UPDATE_COMMAND = "uv run --group test python -m tests.surface"


def read(path=SNAPSHOT):
    return set(path.read_text(encoding="utf-8").splitlines())


def differences(pinned, current):
    """Return what is wrong, for a person to read, or an empty text."""
    groups = {
        "These are public, and were removed or changed. Put them back:": pinned - current,
        f"These are new. If they are to stay for good, run `{UPDATE_COMMAND}`:": current - pinned,
    }
    return "\n".join("\n  ".join([heading, *sorted(facts)]) for heading, facts in groups.items() if facts)


def update(current, path=SNAPSHOT):
    """Add the new facts to the file, and return them.

    Nothing is added while a pinned fact is missing, since the changed form of that fact would be pinned beside it.
    """
    pinned = read(path)
    added = current - pinned if pinned <= current else set()
    path.write_text("".join(f"{fact}\n" for fact in sorted(pinned | added)), encoding="utf-8")
    return added
