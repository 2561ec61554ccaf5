"""This package makes the sidecar's web pages, with a module for each. `web/pages.py` gives them their addresses."""
