"""The words that every other part shares. Nothing here imports a heavy library."""
