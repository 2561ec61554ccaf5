"""What is added to a server before it starts: each module here has `install(server)`."""

from tracepolicy.sidecar import acting, api, deciding, drift_watch, pages

EXTENSIONS = (api.install, pages.install, acting.install, drift_watch.install, deciding.install)
