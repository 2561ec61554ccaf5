"""This lets the tests import the agent, whichever import mode pytest is set to."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))
