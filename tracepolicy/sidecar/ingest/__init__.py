"""These modules receive OTLP requests, and acknowledge each once its records are on disk."""
