"""This package judges traces that are already recorded, however large they are."""
