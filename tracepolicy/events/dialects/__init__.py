"""A file for each way that frameworks describe what an agent did."""

from tracepolicy.events.dialects.agent_framework import AGENT_FRAMEWORK
from tracepolicy.events.dialects.claude_code import CLAUDE_CODE
from tracepolicy.events.dialects.codex import CODEX
from tracepolicy.events.dialects.gemini_cli import GEMINI_CLI
from tracepolicy.events.dialects.genai import GENAI
from tracepolicy.events.dialects.google_adk import GOOGLE_ADK
from tracepolicy.events.dialects.laminar import LAMINAR
from tracepolicy.events.dialects.langchain import LANGCHAIN
from tracepolicy.events.dialects.langfuse import LANGFUSE
from tracepolicy.events.dialects.langsmith import LANGSMITH
from tracepolicy.events.dialects.mcp import MCP
from tracepolicy.events.dialects.mlflow import MLFLOW
from tracepolicy.events.dialects.monocle import MONOCLE
from tracepolicy.events.dialects.openai_agents import OPENAI_AGENTS, OPENAI_AGENTS_OPENINFERENCE
from tracepolicy.events.dialects.openinference import OPENINFERENCE
from tracepolicy.events.dialects.openllmetry import OPENLLMETRY
from tracepolicy.events.dialects.pydantic_ai import PYDANTIC_AI
from tracepolicy.events.dialects.strands import STRANDS
from tracepolicy.events.dialects.vercel import VERCEL

# A record speaks the first whose marker it has.
DIALECTS = (
    CLAUDE_CODE,
    CODEX,
    GEMINI_CLI,
    MONOCLE,
    GOOGLE_ADK,
    OPENAI_AGENTS_OPENINFERENCE,
    OPENINFERENCE,
    LANGSMITH,
    OPENAI_AGENTS,
    OPENLLMETRY,
    MLFLOW,
    VERCEL,
    PYDANTIC_AI,
    STRANDS,
    AGENT_FRAMEWORK,
    LANGCHAIN,
    LAMINAR,
    LANGFUSE,
    MCP,
    GENAI,
)
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}


def capture_hint(dialect: str) -> str:
    """How to make a dialect record arguments, results and messages."""
    return BY_NAME[dialect].capture or GENAI.capture
