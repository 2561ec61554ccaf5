"""This package checks a store, repairs it and backs it up, for `tracepolicy store`."""
