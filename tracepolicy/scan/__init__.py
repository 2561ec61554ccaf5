"""This package reads texts for the commands in a shell line, the places that they name and the secrets in them."""
