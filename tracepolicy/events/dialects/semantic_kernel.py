"""This dialect reads Semantic Kernel, which follows the GenAI conventions and has a switch of its own for content.

A tool keeps its plugin's prefix, as in `shop-issue_refund`: that is the name that the model calls, and two plugins may
each have a function of one name.
"""

from tracepolicy.events.dialects.base import SCOPE, Dialect
from tracepolicy.events.dialects.genai import GENAI

SEMANTIC_KERNEL = Dialect(
    name="Semantic Kernel",
    marker=SCOPE.str.contains(r"^(semantic_kernel|Microsoft\.SemanticKernel)\b"),
    base=GENAI,
    capture="set SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE=true, and export its logs too",
)
