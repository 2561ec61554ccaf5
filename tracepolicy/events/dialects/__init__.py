"""Each file here is a dialect: the way in which one convention or framework describes what an agent did."""

from importlib import import_module

from tracepolicy.events.dialects.base import Dialect
from tracepolicy.events.dialects.genai import GENAI

# Each is a file here, which holds a `Dialect` under the same name in capitals. A record speaks the first whose marker
# it has, so `genai`, which takes any record, stays last.
_FILES = (
    "claude_code",
    "codex",
    "gemini_cli",
    "monocle",
    "google_adk",
    "openai_agents_openinference",
    "beeai",
    "dspy_openinference",
    "openinference",
    "langsmith",
    "openai_agents",
    "langchain_js_openllmetry",
    "openllmetry",
    "mlflow",
    "vercel",
    "pydantic_ai",
    "strands",
    "agent_framework",
    "semantic_kernel",
    "mastra",
    "haystack",
    "genkit",
    "spring_ai",
    "langchain",
    "laminar",
    "langfuse",
    "mcp",
    "genai",
)
DIALECTS: tuple[Dialect, ...] = tuple(getattr(import_module(f"{__name__}.{name}"), name.upper()) for name in _FILES)
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
# These report every call in a few records of a session, and their many other spans are the program's internals.
CODING_AGENTS = [dialect.name for dialect in DIALECTS if dialect.read_session]


def capture_hint(dialect: str) -> str:
    """Return the advice on how to make a dialect record arguments, results and messages."""
    return BY_NAME[dialect].capture or GENAI.capture
