"""These modules delete what a store holds of some episodes or users, for `tracepolicy forget`.

`requests` takes a request to whichever process writes the store. `selection` chooses the records, with `owners` for
the traces that are shared, and `quoting` chooses the findings. `deletion` takes them out of the files and the tables,
and has `forwarded`, `approvals`, `decisions` and `notes` each erase the copies that it is named after.
"""

from tracepolicy.store.erasure.deletion import Erased
from tracepolicy.store.erasure.requests import ErasureRequest, finish_requests, forget, has_requests, serve_requests

__all__ = ["Erased", "ErasureRequest", "finish_requests", "forget", "has_requests", "serve_requests"]
