"""This module finds how far back a web page can look without loading too many findings and episodes."""

import sqlite3


def affordable_since(database: sqlite3.Connection, since: int | None, findings: int, episodes: int) -> int | None:
    """Return `since`, or a later time if there are more than so many findings or episodes after it."""
    for table, time, most in (("findings", "time_ns", findings), ("episodes", "end_ns", episodes)):
        query = f"SELECT {time} FROM {table} WHERE {time} >= ? ORDER BY {time} DESC LIMIT 1 OFFSET ?"
        if first_too_many := database.execute(query, [since or 0, most]).fetchone():
            since = first_too_many[0] + 1
    return since
