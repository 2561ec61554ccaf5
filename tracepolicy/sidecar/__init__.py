"""The sidecar judges live traces as they arrive, and acts on what it finds.

`ingest/` receives requests and makes them durable. `evaluate/` judges the episodes that they touch, and settles the
findings. `notify/` runs the triggers and delivers their decisions, and `forward/` passes the requests on. `decide/`
rules on calls before they run, and `inbox/` holds those that need approval. `web/` serves the API and the pages.
`app.py` puts these together, `server.py` listens, and `workers.py` has the background threads.
"""
