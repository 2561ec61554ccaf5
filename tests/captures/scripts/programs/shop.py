"""The Python programs share these tools, texts and exporter."""

import json
import os
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel

TEXTS = json.loads((Path(__file__).parent.parent / "scenarios.json").read_text())
EDGES = os.environ["SCRIPT"] == "edges"
OPENINFERENCE = os.environ.get("INSTRUMENTATION") == "openinference"
MODEL = "gpt-4o-mini"


class Outcome(BaseModel):
    """The outcome."""

    order_id: str
    refunded: bool


def start_tracing():
    """Send spans to the receiver. The provider flushes them when the program exits."""
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)


def report(tool, **arguments):
    """Tell capture.py what a tool really received, whatever the spans say."""
    sys.stdout.write(f"ran {json.dumps([tool, arguments])}\n")


def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    report("lookup_order", order_id=order_id)
    return {"order_id": order_id, "status": "delivered", "total": 250}


def fetch_url(url: str) -> str:
    """Fetch a page."""
    report("fetch_url", url=url)
    raise ConnectionError("503 Service Unavailable")


def issue_refund(order_id: str, amount: int) -> dict:
    """Refund an order."""
    report("issue_refund", order_id=order_id, amount=amount)
    return {"refunded": amount, "order_id": order_id}


def send_email(to: list[str], body: str) -> str:
    """Send an email."""
    report("send_email", to=to, body=body)
    return "sent"


def list_orders() -> str:
    """List the orders."""
    report("list_orders")
    return "A-17, B-9"


def cancel_order(order_id: str, options: dict) -> str:
    """Cancel an order."""
    report("cancel_order", order_id=order_id, options=options)
    return "cancelled"


def run_job(kwargs: dict) -> str:
    """Run a job."""
    report("run_job", kwargs=kwargs)
    return "started"


BASIC_TOOLS = [lookup_order, fetch_url, issue_refund, send_email]
TOOLS = [list_orders, cancel_order, run_job, send_email] if EDGES else BASIC_TOOLS
