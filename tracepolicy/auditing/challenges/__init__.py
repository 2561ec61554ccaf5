"""This package works out what became of each run under a challenge, from the spans and the findings alone."""
