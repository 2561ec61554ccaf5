"""These modules work out how often episodes go wrong: overall, by group and over repeated trials."""
