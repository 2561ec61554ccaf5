"""This module tunes a process that is the sidecar's own, for serving many senders at once."""

import gc
import os
import resource
import sys
from contextlib import suppress

from tracepolicy.scan.language import keep_dictionaries_packed
from tracepolicy.support.import_hooks import WithoutPandas

_FILES_WANTED = 16_384  # enough for each listener to have its most connections
_SWITCH_SECONDS = 0.0005
_CLOUD_FILE_SYSTEMS = ("pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs")


def tune_libraries() -> None:
    """Have the libraries take less memory. Call this before they are loaded. A setting in the environment wins."""
    os.environ.setdefault("DUCKDB_JE_MALLOC_CONF", "narenas:1,dirty_decay_ms:0")
    keep_dictionaries_packed()
    # Arrow's Parquet module loads these if it can. They take 12 MB, and a sidecar reads only its own folder.
    sys.modules.update(dict.fromkeys(_CLOUD_FILE_SYSTEMS))  # type: ignore[arg-type]
    _load_arrow_without_pandas()


def _load_arrow_without_pandas() -> None:
    """Have Arrow take pandas for missing, which saves 30 MB. It looks only once, so an exporter can still use it."""
    import pyarrow as pa

    sys.meta_path.insert(0, finder := WithoutPandas())
    try:
        pa.array([0])
    finally:
        sys.meta_path.remove(finder)


def freeze_imported_objects() -> None:
    """Spare the garbage collector what was imported, which stays for good."""
    gc.collect()
    gc.freeze()


def tune_process() -> None:
    """Raise the soft limit on open files as far as is of use and allowed, and have threads take turns sooner."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, _FILES_WANTED)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # An acknowledgement takes hundreds of calls that release the GIL. While another thread runs Python, each of them
    # waits this long to get it back, and the default is 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
