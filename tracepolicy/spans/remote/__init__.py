"""These modules fetch traces that are kept elsewhere: in a bucket, at a URL, or behind a query API."""
