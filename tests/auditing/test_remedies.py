"""Every reason for which a finding is unverifiable comes with something to do about it."""

from tracepolicy.auditing import gaps
from tracepolicy.engine.unverifiable import UNKNOWN_REASONS


def test_each_reason_has_a_remedy():
    assert gaps._REMEDIES.keys() | gaps._NEEDS_CAPTURE.keys() == UNKNOWN_REASONS.keys()
