"""These exit statuses are the same for every command and report. Of those that apply, the lowest above 0 wins."""

CLEAN = 0
VIOLATION = 1  # or the command's own check failed: a gate, a case, a budget
BAD_INPUT = 2  # bad usage, a mistake in the policy, damaged input, or a rule that could not be run
UNVERIFIED = 3  # something is unverifiable, or there is too little evidence


def exit_status(*, failed: object = False, damaged: object = False, unverified: object = False) -> int:
    """Return the status for what happened."""
    return VIOLATION if failed else BAD_INPUT if damaged else UNVERIFIED if unverified else CLEAN
