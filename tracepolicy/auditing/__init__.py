"""Work on traces that are already recorded."""
