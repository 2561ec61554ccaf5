"""This module keeps which services have sent spans, and when."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

LONGEST_NAME = 200  # of a service, as the index keeps it


class Service(NamedTuple):
    """One service in one environment. A name that its spans lack is empty, and the times are by the store's clock."""

    service: str
    environment: str
    first_arrived: int
    arrived: int  # when its latest span or log record came
    last_call: int | None  # when the latest trace came in which it made a call; None if it is no agent


def note(database: sqlite3.Connection, services: Iterable[Service]) -> None:
    database.executemany(
        """INSERT INTO services VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET arrived = max(arrived, ?4),
            last_call = coalesce(max(last_call, ?5), last_call, ?5)""",
        services,
    )


def read_services(database: sqlite3.Connection, most: int = 10_000) -> list[Service]:
    """Return the services, agents first and then those that sent last."""
    query = "SELECT * FROM services ORDER BY last_call IS NULL, arrived DESC LIMIT ?"
    return list(map(Service._make, database.execute(query, [most])))


def expire(database: sqlite3.Connection, through: int) -> None:
    database.execute("DELETE FROM services WHERE arrived <= ?", [through])
