"""These modules read what a model was given and what it answered: messages, proposals and tool results."""
