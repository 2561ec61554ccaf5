"""These modules pass the received OTLP requests on to another endpoint."""
