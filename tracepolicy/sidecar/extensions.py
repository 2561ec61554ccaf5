"""What is added to a server before it starts: each module here has `install(server)`."""

from tracepolicy.sidecar.evaluate import drift
from tracepolicy.sidecar.web import api, decide, pages, targets

EXTENSIONS = (api.install, pages.install, targets.install, drift.install, decide.install)
