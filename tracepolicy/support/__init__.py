"""General-purpose helpers that know nothing of agents or policies. Nothing here imports a heavy library."""
