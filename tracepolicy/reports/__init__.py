"""This package formats results for people and for other programs."""
