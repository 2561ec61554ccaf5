"""A model that asks for a list of tool calls, one a turn, in the protocols of the three coding agents."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def _anthropic(request, calls):
    blocks = [each for turn in request["messages"] if isinstance(turn["content"], list) for each in turn["content"]]
    results = [each["content"] for each in blocks if each["type"] == "tool_result"]
    block, delta, why = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}, "end_turn"
    if request.get("tools") and len(results) < len(calls):
        tool, arguments = calls[len(results)]
        block, why = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": tool, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    usage = {"input_tokens": 100, "output_tokens": 10}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "model": request["model"]}
    return results, [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": why}, "usage": usage},
        {"type": "message_stop"},
    ]


def _openai(request, calls):
    results = [each["output"] for each in request["input"] if each.get("type", "").endswith("_call_output")]
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if len(results) < len(calls):
        tool, arguments = calls[len(results)]
        namespace, _, tool = tool.rpartition("/")
        item = {"call_id": f"call_{len(results)}", "name": tool} | ({"namespace": namespace} if namespace else {})
        if isinstance(arguments, str):
            item |= {"type": "custom_tool_call", "input": arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(arguments)}
    response = {"id": f"resp_{len(results)}", "usage": {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}}
    return results, [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _google(request, calls):
    parts = [part for turn in request["contents"] for part in turn["parts"]]
    results = [each["functionResponse"]["response"] for each in parts if "functionResponse" in each]
    part = {"text": "Done."}
    if len(results) < len(calls):
        part = {"functionCall": dict(zip(("name", "args"), calls[len(results)], strict=True))}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
    return results, [{"candidates": [candidate], "usageMetadata": usage}]


_PROTOCOLS = {"messages": _anthropic, "input": _openai, "contents": _google}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not (protocol := next((_PROTOCOLS[key] for key in _PROTOCOLS if key in request), None)):
            self.send_error(404)
            return
        results, events = protocol(request, self.server.calls)
        self.server.results = max(self.server.results, list(map(json.dumps, results)), key=len)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def scripted_model(calls):
    """Yield a server whose `results` are what the agent has told the model of each call."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.calls, server.results = calls, []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
