"""A file for each way of writing spans down."""
