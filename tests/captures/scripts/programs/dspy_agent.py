"""This program runs DSPy's ReAct, under OpenTelemetry's instrumentation or OpenInference."""

import os
from contextlib import nullcontext
from types import SimpleNamespace

import dspy
from shop import EDGES, MODEL, OPENINFERENCE, TEXTS, TOOLS, Outcome, start_tracing

if OPENINFERENCE:
    from openinference.instrumentation import using_attributes
    from openinference.instrumentation.dspy import DSPyInstrumentor

    conversation = using_attributes(session_id="conv-1", user_id="user-7")
else:
    from opentelemetry.instrumentation.genai.dspy import DSPyInstrumentor

    conversation = nullcontext()


class Support(dspy.Module):
    def __init__(self):
        text = "context, request -> answer: Outcome" if EDGES else "request -> answer"
        self.agent = dspy.ReAct(dspy.Signature(text, TEXTS["instructions"], custom_types={"Outcome": Outcome}), TOOLS)

    def forward(self, request):
        if EDGES:
            return self.agent(context=dspy.Retrieve(k=1)(TEXTS["query"]).passages[0], request=request)
        return self.agent(request=request)


start_tracing()
DSPyInstrumentor().instrument()
model = dspy.LM(f"openai/{MODEL}", api_base=os.environ["OPENAI_BASE_URL"], model_type="chat", cache=False)
dspy.configure(lm=model, rm=lambda query, k: [SimpleNamespace(long_text=TEXTS["document"])])
with conversation:
    Support()(request=TEXTS["request"])
