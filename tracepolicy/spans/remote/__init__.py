"""These modules fetch traces that are kept elsewhere: in a bucket, at a URL, or behind a query API.

Each name in `TRACE_STORES` is a URL scheme, and a module here that has:

- `TITLE`, which is what messages call the server
- `OPTIONS`, which are the names that may follow `?`, besides `margin`
- `find_units(address, period)`, which returns the units to read and may raise `RequestFailed`. The period has its
  margin already. A unit that covers a stretch of time has it as `window`. One that follows conversations back
  beyond the margin says how far as `fetched_from`.
"""

TRACE_STORES = ("clickhouse", "jaeger", "langfuse", "phoenix", "tempo")
