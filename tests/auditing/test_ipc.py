"""A packed table holds its own rows and nothing else."""

import polars as pl
import pytest

from tracepolicy.sql import ipc


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_a_packed_table_comes_back_without_the_text_of_rows_that_were_left_out(compression):
    kept = pl.DataFrame({"text": ["a text that is kept " * 3, "a secret that is left out"]}).head(1)
    unpacked = ipc.unpack(ipc.pack(kept, compression))
    assert unpacked.equals(kept)
    buffers = unpacked.to_arrow(compat_level=pl.CompatLevel.newest())["text"].chunk(0).buffers()
    assert not any(b"secret" in buffer.to_pybytes() for buffer in buffers if buffer)
