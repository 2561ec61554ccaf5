"""These modules hold what several dialects have in common. None of them is a dialect itself."""
