"""How fast `audit` is, beside other tools and as its input grows. Run `python -m benchmarks.batch --help`."""
