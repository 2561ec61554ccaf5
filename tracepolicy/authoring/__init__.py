"""For a policy's author: draft it, check it, test it and mutate it."""
