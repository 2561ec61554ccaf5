"""These modules decide whether a tool call may run, for the guard's route in `web/decide.py`."""
