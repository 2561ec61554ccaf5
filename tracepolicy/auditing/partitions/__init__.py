"""Input of any size, cut into parts that each hold whole episodes and fit in memory."""
