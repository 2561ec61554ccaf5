"""The verbs about what a call carries: forbid_flow, forbid_content and require_conformance."""

import json
import re

import jsonschema

from tests.reference.destinations import destinations
from tests.reference.history import counts, is_before
from tests.reference.values import as_text, every, leaves, listed, negate, read_content, same_arguments, some


def words(text):
    return {word.strip(".") for word in re.findall(r"[\w@.+-]+", text.lower())} - {""}


def texts_in(content):
    return [as_text(leaf) for leaf in leaves(content.value)] if content.state == "json" else [content.text]


def is_all_there(content):
    return content.whole or content.state == "text"


def flows(verb, call, episode):
    if verb.get("into") == "args":
        found = {word for leaf in leaves(call.args.value) for word in words(as_text(leaf))}
        values = [{word} for word in found if len(word) >= 6 and re.search(r"[\d@]", word)]
        hidden = not call.args.whole
    else:
        found, hidden = destinations(call)
        values = [words(destination) for _, destination in found if destination]
    earlier = [other for other in episode if is_before(other, call)]
    sources = [(other, counts(verb["from"], other)) for other in earlier]
    truths = [every([None, some(truth for _, truth in sources)])] if hidden else []
    for value in filter(None, values):
        came_out = some(every([truth, holds(other.result, value)]) for other, truth in sources if truth is not False)
        excused = verb.get("unless_from_user", True) and user_gave(value, earlier, episode)
        truths.append(every([came_out, negate(excused)]))
    return some(truths)


def holds(result, value):
    return value <= words(" ".join(texts_in(result))) or (False if is_all_there(result) else None)


def user_gave(value, earlier, episode):
    if not any(event.kind == "message" for event in episode):
        return None
    return any(value <= words(event.text) for event in earlier if event.kind == "message")


def has_card_number(text):
    for candidate in re.findall(r"(?<!\d)4\d{3}(?: ?\d{4}){3}(?!\d)", text):
        digits = [int(digit) for digit in reversed(candidate.replace(" ", ""))]
        if (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0:
            return True
    return False


# One format of each family: what is compared is the verb's logic, not its catalogue of formats.
DETECTORS = {"pii": has_card_number, "secrets": re.compile(r"://[^\s:/]+:[^\s@/]+@").search}


def leaks(verb, event):
    tests = [DETECTORS[name] for name in listed(verb.get("detect", []))]
    tests += [re.compile(pattern).search for pattern in listed(verb.get("patterns", []))]
    truths = []
    for place in listed(verb.get("in", "args")):
        content = read_content(json.dumps(event.error or "")) if place == "error" else getattr(event, place)
        found = any(test(text) for test in tests for text in texts_in(content))
        truths.append(found or (False if is_all_there(content) else None))
    return some(truths)


def does_not_conform(verb, call, episode):
    truths = []
    if verb.get("schema") and "schema" in call.entry:
        validator = jsonschema.Draft202012Validator({"additionalProperties": False} | call.entry["schema"])
        truths.append(not validator.is_valid(json.loads(as_text(call.args.value))) if call.args.whole else None)
    if verb.get("proposal"):
        truths.append(negate(was_proposed(call, episode)))
    return some(truths)


def was_proposed(call, episode):
    proposals = [
        part
        for event in episode
        if event.kind == "model" and event.start <= call.start
        for message in json.loads(event.span.attributes.get("gen_ai.output.messages", "[]"))
        for part in message["parts"]
        if call.call_id and part["id"] == call.call_id
    ]
    if not proposals:
        return None
    arguments = read_content(json.dumps(proposals[-1]["arguments"]))
    return every([proposals[-1]["name"] == call.tool, same_arguments(arguments, call.args)])
