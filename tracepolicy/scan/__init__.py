"""What a text says: the commands in a shell line, the places that it names, the secrets in it."""
