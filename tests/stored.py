"""These helpers put rows into a store that a test has open, and read an episode's rows back."""

from tracepolicy.store import history, windows
from tracepolicy.store.importing import ImportWriter


def add_rows(store, batches):
    """Import the batches, move them into a file, and return how many rows were new."""
    writer = ImportWriter(store.folder)
    for batch in batches:
        writer.add_to(store, batch)
    history.flush(store)
    return writer.added


def episode_rows(snapshot, episodes):
    """Return the stored rows of these episodes, as the sidecar's pages read them."""
    window = windows.latest(snapshot.database, snapshot.folder, episodes=episodes)
    assert window.is_whole
    return window.rows
