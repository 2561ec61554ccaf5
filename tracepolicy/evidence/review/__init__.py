"""These modules draw episodes for people to label, and score the rules against the labels."""
