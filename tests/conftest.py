"""These hooks apply to every test."""

import gc


def pytest_collection_finish():
    # The libraries and the collected tests live to the end, and each full collection would walk them all again.
    gc.freeze()
