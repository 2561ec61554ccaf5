"""The `require_approval` verb demands that a person approved this very action, recently and once.

`matching` pairs each decision with its call, `rule` gives the verdict, and `explain` words it. They generate SQL that
stays fast in a long episode. For what that SQL must compute, read `tests/reference/approval.py`, which says it in plain
Python and is compared with it. docs/architecture.md has a worked example.
"""
