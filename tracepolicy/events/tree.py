"""A `Tree` finds ancestors for all the rows of a table at once."""

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from tracepolicy.sql.frames import is_known, or_false

Rows = NDArray[np.int64]  # row numbers; NONE where there is no such row
Mask = NDArray[np.bool_]

NONE = -1


def mask_of(values: pl.Series) -> Mask:
    """Return booleans as an array, in which a null is false."""
    return or_false(values).to_numpy()


def take(values: pl.Series, rows: Rows) -> pl.Series:
    """Return the values at these rows, and null for `NONE`."""
    return values[pl.Series(pa.array(rows.astype(np.uint32), mask=rows == NONE))]


class Tree:
    """A forest of rows, given by the row of each one's parent."""

    def __init__(self, parents: Rows) -> None:
        self.parents = _without_cycles(parents)

    def nearest(self, wanted: Mask) -> Rows:
        """Return for each row itself if it is wanted, else its nearest wanted ancestor."""
        if not wanted.any():
            return np.full(len(wanted), NONE)
        # A last entry that points at itself lets NONE, as an index, lead to NONE.
        links = np.append(np.where(wanted, np.arange(len(wanted)), self.parents), NONE)
        while not np.array_equal(further := links[links], links):
            links = further
        return links[:-1]

    def above(self, wanted: Mask) -> Rows:
        """Return for each row its nearest wanted ancestor."""
        return np.append(self.nearest(wanted), NONE)[self.parents]

    def is_above(self, below: Mask) -> Mask:
        """Tell which rows have one of these rows among their descendants."""
        found, links = np.zeros(len(below) + 1, bool), np.append(self.parents, NONE)
        found[self.parents[below]] = True
        while (links != NONE).any():  # each round doubles the distance that has been covered
            found[links[found]] = True
            links = links[links]
        return found[:-1]

    def depths(self) -> Rows:
        """Return for each row how many ancestors it has."""
        links = np.append(self.parents, NONE)
        depths: Rows = (links != NONE).astype(np.int64)
        while (links != NONE).any():
            depths, links = depths + depths[links], links[links]
        return depths[:-1]

    def inherit(self, values: pl.Series) -> pl.Series:
        """Fill each null with the value of the nearest ancestor that has one."""
        if values.null_count() in (0, len(values)):
            return values
        return take(values, self.nearest(is_known(values).to_numpy()))


def _without_cycles(parents: Rows) -> Rows:
    """Make roots of the spans on a loop, which a damaged trace may have."""
    links = np.append(parents, NONE)
    for _ in range(len(parents).bit_length()):
        if (links == NONE).all():
            return parents
        links = links[links]
    freed = parents.copy()
    freed[links[links != NONE]] = NONE
    return freed
