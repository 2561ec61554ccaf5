"""This package keeps the account of a run: what was read and understood, and what each rule could see.

`count` takes additive counts from some whole episodes, so that an audit's parts and a sidecar's traces add up to the
same totals. `Account` turns the totals into tables, gaps and warnings.
"""

from tracepolicy.accounting.account import Account
from tracepolicy.accounting.counting import count

__all__ = ["Account", "count"]
