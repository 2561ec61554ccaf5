"""Judge live traces: receivers, the loop that judges and settles, metrics and web routes.

`intake` makes a request durable, `judging` judges the episodes that it touched, `core` runs that loop and looks
after the store, and `server` puts it all on the network.
"""
