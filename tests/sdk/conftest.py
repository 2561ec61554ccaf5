import os

import pytest

from tests.sdk.recording import Recording
from tracepolicy.sdk.history import HISTORY
from tracepolicy.sdk.provider import SETTINGS

# The frameworks upload traces of their own unless they are told not to.
os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
}


@pytest.fixture
def recording(tmp_path):
    before = dict(vars(SETTINGS))
    HISTORY.clear()
    yield Recording(tmp_path)
    vars(SETTINGS).update(before)
    HISTORY.clear()
    HISTORY.is_kept = False
