"""These tests pin the public surface: `surface.txt` lists it, one fact a line, and no line may go.

The other modules collect the same lines from the installed package. They use it as a user would, so that internal
names are free to change. `python -m tests.surface` adds new lines to the file.
"""
