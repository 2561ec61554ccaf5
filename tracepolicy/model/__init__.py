"""This package holds the types and constants that every other part shares. Nothing here imports a heavy library."""
