"""This module tells which versions of a service are running, for targets that must know what a change has done."""

import sqlite3
from dataclasses import asdict

from tracepolicy.model.decisions import Release

_OF_SERVICE = "service = coalesce(:service, '') AND environment = coalesce(:environment, '')"


def has_run(database: sqlite3.Connection, release: Release) -> bool:
    """Tell whether the release has any event."""
    query = f"SELECT 1 FROM episode_services WHERE {_OF_SERVICE} AND service_version = :service_version LIMIT 1"
    return database.execute(query, asdict(release)).fetchone() is not None


def has_run_since(database: sqlite3.Connection, release: Release, arrived: int, ended: int) -> bool:
    """Tell whether the release has an event that arrived and ended after these times, by the store's and wall clock."""
    query = f"""SELECT 1 FROM episode_services WHERE {_OF_SERVICE} AND arrived > :arrived
        AND service_version = :service_version AND end_ns > :ended LIMIT 1"""
    return database.execute(query, asdict(release) | {"arrived": arrived, "ended": ended}).fetchone() is not None


def newer_version(database: sqlite3.Connection, release: Release, since: int) -> str | None:
    """Return a version of the service that began after the release did, and has had an event since that time."""
    query = f"""
        WITH versions AS MATERIALIZED (
            SELECT service_version, min(start_ns) AS began, max(end_ns) AS latest FROM episode_services
            WHERE {_OF_SERVICE} AND service_version != '' GROUP BY service_version)
        SELECT service_version FROM versions
        WHERE latest >= :since AND began > (SELECT began FROM versions WHERE service_version = :service_version)
        ORDER BY began DESC LIMIT 1"""
    row = database.execute(query, asdict(release) | {"since": since}).fetchone()
    return row[0] if row else None
