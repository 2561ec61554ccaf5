"""This package turns records of agents that have no OpenTelemetry into spans of the GenAI conventions.

`reader.py` tells the formats apart. Each format's module reports what happened to a `Run`, which writes the spans.
"""
