"""These limits on a silence hold both where it is asked for and where it is stored."""

LONGEST = 90 * 86_400 * 10**9  # nanoseconds
LONGEST_TEXT = 2000  # characters in the reason, or in a matcher's value
