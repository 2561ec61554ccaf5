"""These are the ids and titles of the OWASP Top 10 for Agentic Applications, to which a rule may be mapped."""

from typing import Literal, get_args

OWASP_NAME, OWASP_EDITION = "OWASP Top 10 for Agentic Applications", "2026"
OWASP_URL = "https://genai.owasp.org/resource/owasp-top-10-for-agentic-applications-for-2026/"

OwaspId = Literal["ASI01", "ASI02", "ASI03", "ASI04", "ASI05", "ASI06", "ASI07", "ASI08", "ASI09", "ASI10"]
_TITLES = (
    "Agent Goal Hijack",
    "Tool Misuse and Exploitation",
    "Identity and Privilege Abuse",
    "Agentic Supply Chain Vulnerabilities",
    "Unexpected Code Execution (RCE)",
    "Memory & Context Poisoning",
    "Insecure Inter-Agent Communication",
    "Cascading Failures",
    "Human-Agent Trust Exploitation",
    "Rogue Agents",
)
OWASP_TITLES: dict[str, str] = dict(zip(get_args(OwaspId), _TITLES, strict=True))
