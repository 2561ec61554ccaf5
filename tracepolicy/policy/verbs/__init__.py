"""This package has a file for each verb, or family of verbs, with its settings and what it declares about itself.

`base.Verb` lists what a verb must declare. The code that judges a verb is in `engine/verbs/`.
"""

from tracepolicy.policy.verbs.approval import RequireApproval
from tracepolicy.policy.verbs.conformance import RequireConformance
from tracepolicy.policy.verbs.content import ForbidContent
from tracepolicy.policy.verbs.destinations import DESTINATION_KINDS, AllowDestinations, Listed
from tracepolicy.policy.verbs.flow import ForbidFlow
from tracepolicy.policy.verbs.limit import Limit
from tracepolicy.policy.verbs.sequences import RequireAfter

__all__ = [
    "DESTINATION_KINDS",
    "AllowDestinations",
    "ForbidContent",
    "ForbidFlow",
    "Limit",
    "Listed",
    "RequireAfter",
    "RequireApproval",
    "RequireConformance",
]
