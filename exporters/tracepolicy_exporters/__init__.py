"""A file for each target. An exporter only formats and sends."""
