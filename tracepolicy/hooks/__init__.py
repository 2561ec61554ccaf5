"""This package answers coding agents' pre-tool hooks from a sidecar, and installs itself in their settings.

A hook is a new process for every tool call, so everything outside `install/` imports only the standard library.
"""
