"""This module bounds the values of a metric's label that come from traces, each of which would be a new series."""

OVERFLOW = "__overflow__"
_LONGEST_LABEL = 100


class LabelCap:
    """A bound on a label's distinct values, which lets the first so many through."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._seen: set[object] = set()

    def __len__(self) -> int:
        return len(self._seen)

    @staticmethod
    def is_short(value: str) -> bool:
        return len(value) <= _LONGEST_LABEL

    def admits(self, value: object) -> bool:
        if len(self._seen) < self._most:
            self._seen.add(value)
        return value in self._seen

    def label(self, value: str) -> str:
        return value if self.is_short(value) and self.admits(value) else OVERFLOW
