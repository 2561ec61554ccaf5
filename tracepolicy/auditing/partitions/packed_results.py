"""What is kept of a part while the others are judged.

A table cut from a part points into the part's buffers of text, and would keep all of them in memory.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import polars as pl

from tracepolicy.auditing.parts import PartitionResult
from tracepolicy.sql import ipc
from tracepolicy.sql.frames import no_values


@dataclass(frozen=True)
class PackedResult:
    rest: PartitionResult  # with no rows in its tables
    findings: bytes
    episodes: bytes
    extracted: Mapping[str, bytes]

    @staticmethod
    def of(result: PartitionResult) -> "PackedResult":
        judgement = replace(result.judgement, findings=pl.DataFrame())
        return PackedResult(
            replace(result, judgement=judgement, episodes=pl.DataFrame(), extracted={}),
            pack(result.judgement.findings),
            pack(result.episodes),
            {name: pack(table) for name, table in result.extracted.items()},
        )

    def without_findings(self) -> PartitionResult:
        return replace(
            self.rest,
            episodes=unpack(self.episodes),
            extracted={name: unpack(table) for name, table in self.extracted.items()},
        )


def pack(table: pl.DataFrame) -> bytes:
    return ipc.pack(table, "zstd")


def unpack(packed: bytes) -> pl.DataFrame:
    return compact(ipc.unpack(packed))


def compact(table: pl.DataFrame) -> pl.DataFrame:
    """Each column in one piece, and one array of nulls for all the texts that are empty."""
    nothing = no_values(len(table), pl.String())
    empty = {each.name for each in table if each.dtype == pl.String and each.null_count() == len(each)}
    return pl.DataFrame([nothing.alias(each.name) if each.name in empty else each.rechunk() for each in table])
