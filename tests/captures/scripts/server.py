"""One loopback server plays the model, in OpenAI's chat format, and receives what the OTLP exporter sends."""

import base64
import json

from aiohttp import web
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

USAGE = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
REQUESTS = {"traces": ExportTraceServiceRequest, "logs": ExportLogsServiceRequest}


class Server:
    """A server for one run. Its model proposes the script's calls, one a turn, and then gives the script's answer."""

    def __init__(self, script):
        self.script = script
        self.turns = 0
        self.received = {signal: [] for signal in REQUESTS}
        self.unexpected = []

    async def handle(self, request):
        """Answer a request. The server is also the program's proxy, so it refuses and notes what is for other hosts."""
        if request.raw_path == "/v1/chat/completions":
            return self.complete(await request.json())
        signal = request.raw_path.removeprefix("/v1/")
        if signal not in REQUESTS:
            self.unexpected.append(f"{request.method} {request.raw_path}")
            return web.Response(status=403)
        if request.content_type == "application/json":
            self.received[signal].append(await request.json())
            return web.json_response({})
        message = REQUESTS[signal].FromString(await request.read())
        self.received[signal].append(with_hex_ids(MessageToDict(message, use_integers_for_enums=True)))
        return web.Response(content_type="application/x-protobuf")

    def complete(self, body):
        self.turns += 1
        message = {"role": "assistant", **self.reply(body)}
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        head = {"id": f"chatcmpl-{self.turns}", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
        if not body.get("stream"):
            return web.json_response({**head, "choices": [choice], "usage": USAGE})
        for call in message.get("tool_calls", []):
            call["index"] = 0
        choice["delta"] = choice.pop("message")
        chunk = {**head, "object": "chat.completion.chunk", "choices": [choice], "usage": USAGE}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    def reply(self, body):
        calls, answer = self.script["calls"], self.script["answer"]
        call = calls[self.turns - 1] if self.turns <= len(calls) else None
        offered = [tool["function"]["name"] for tool in body.get("tools") or []]
        thought = None
        if "submit" in offered:  # DSPy wants a thought with each call, and the answer as a call of `submit`.
            thought = "<next_thought>Next step.</next_thought>"
            call = call or ("submit", {"answer": answer})
        if call is None and "Outcome" in offered:  # Some frameworks ask for structured output as a call of a tool.
            call = ("Outcome", answer)
        if call is None:
            return {"content": answer if isinstance(answer, str) else json.dumps(answer)}
        name = next(name for name in offered if name.endswith(call[0]))  # Semantic Kernel prefixes the plugin's name.
        function = {"name": name, "arguments": json.dumps(call[1])}
        proposal = {"id": f"call_{self.turns}", "type": "function", "function": function}
        return {"content": thought, "tool_calls": [proposal]}


def with_hex_ids(value):
    """Return protobuf's JSON as OTLP/JSON, which writes ids in hex and not in base64."""
    if isinstance(value, list):
        return [with_hex_ids(item) for item in value]
    if isinstance(value, dict):
        ids = ("traceId", "spanId", "parentSpanId")
        return {key: base64.b64decode(item).hex() if key in ids else with_hex_ids(item) for key, item in value.items()}
    return value
