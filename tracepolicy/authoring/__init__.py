"""This package helps the author of a policy to draft it, check it, test it and understand its findings."""
