"""These modules compare traffic with a saved baseline of the release that was tested."""
