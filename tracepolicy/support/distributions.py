"""This module tells the two distributions apart, and words what the light one cannot do.

The light one leaves out the engine and its libraries, so what needs them fails at an import. The hook loads this
module, so `importlib.metadata`, which is slow to load, waits until it is needed.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from tracepolicy.model.errors import Error

FULL, LIGHT = "tracepolicy", "tracepolicy-skinny"


class NotInstalled(Error, ImportError):
    """An error for a feature that the light distribution leaves out."""


def installed_version() -> str:
    """Return the version of whichever distribution is installed."""
    return _version(FULL) or _version(LIGHT) or "unknown"


@contextmanager
def needs_install(feature: str, package: str = FULL) -> Iterator[None]:
    """Turn a failed import into `NotInstalled`, which says that `package` brings `feature`.

    With the full distribution a failed import has another cause, so it is left as it is.
    """
    try:
        yield
    except ImportError as error:
        if isinstance(error, NotInstalled) or _version(FULL) or not _version(LIGHT):
            raise
        # The project is on no index, where its name could be anybody's.
        remedy = f"`pip install .` in a clone of {FULL}" if package == FULL else f"`pip install {package}`"
        missing = "the full install" if package == FULL else package
        raise NotInstalled(f"{feature} needs {missing}, and only {LIGHT} is installed: run {remedy}") from None


def _version(distribution: str) -> str | None:
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(distribution)
    except PackageNotFoundError:
        return None
