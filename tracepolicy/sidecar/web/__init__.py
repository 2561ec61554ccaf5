"""These modules serve the JSON API, the guard's decisions, the web pages and the polled targets."""
