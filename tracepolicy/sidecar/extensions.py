"""What is added to a server before it starts: each module here has `install(server)`."""

from tracepolicy.sidecar import api

EXTENSIONS = (api.install,)
