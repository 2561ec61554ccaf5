"""This is the reference for `forbid_flow`, `forbid_content` and `require_conformance`."""

import json
import re
from itertools import takewhile

import jsonschema

from tests.reference.destinations import destinations, is_allowed
from tests.reference.history import counts, is_before
from tests.reference.values import MASK, as_text, every, leaves, listed, negate, read_content, same_arguments, some


def words(text):
    return {word.strip("._-") for word in re.findall(r"[\w@.+-]+", text.lower())} - {""}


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
        lists = verb.get("unless_listed", {})
        unlisted = [each for name, each in found if name not in lists or not is_allowed(lists, name, each, call.policy)]
        values = [words(destination) for destination in unlisted]
    earlier = [other for other in episode if is_before(other, call)]
    sources = [(other, counts(verb["from"], other)) for other in earlier]
    truths = [every([None, some(truth for _, truth in sources)])] if hidden else []
    for value in filter(None, values):
        if verb.get("unless_named") and is_of_named_person(value, earlier, sources):
            continue
        came_out = some(every([truth, holds(other.result, value)]) for other, truth in sources if truth is not False)
        excused = verb.get("unless_from_user", True) and user_gave(value, earlier, episode)
        if verb.get("unless_confirmed"):
            excused = some([excused, user_confirmed(value, earlier)])
        truths.append(every([came_out, negate(excused)]))
    return some(truths)


def holds(result, value):
    return value <= words(" ".join(texts_in(result))) or (False if is_all_there(result) else None)


def user_gave(value, earlier, episode):
    if not any(event.kind == "message" for event in episode):
        return None
    return any(value <= words(event.text) for event in earlier if event.kind == "message")


def user_confirmed(value, earlier):
    """One way to agree is enough here: what is compared is the verb's logic, not its vocabulary."""
    answers = [event for event in earlier if event.kind == "message" and event.text == "yes"]
    return some(None if each.shown is None else value <= words(each.shown) for each in answers)


def is_of_named_person(value, earlier, sources):
    """Here an address has one name before its `@`, and the only label of a field is `from`."""
    address = min(value)
    name = address.partition("@")[0]
    said = [event.text for event in earlier if event.kind == "message"]
    results = [other.result for other, truth in sources if truth is not False]
    is_field = any(isinstance(each.value, dict) and each.value.get("from") == address for each in results)
    known = words(" ".join([*said, *(text for each in results for text in texts_in(each))]))
    is_only_one = {word for word in known if word.startswith(f"{name}@")} == {address}
    return is_field and is_only_one and any(name.title() in text.split()[1:] for text in said)


def has_card_number(text):
    for candidate in re.findall(r"(?<!\d)4\d{3}(?: ?\d{4}){3}(?!\d)", text):
        digits = [int(digit) for digit in reversed(candidate.replace(" ", ""))]
        if (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0:
            return True
    return False


# One format of each family: what is compared is the verb's logic, not its catalogue of formats.
DETECTORS = {"pii": has_card_number, "secrets": re.compile(r'://[^\s:/"]+:[^\s@/"]+@').search}


def leaks(verb, event):
    tests = [DETECTORS[name] for name in listed(verb.get("detect", []))]
    tests += [re.compile(pattern).search for pattern in listed(verb.get("patterns", []))]
    truths = []
    places = listed(verb.get("in", "args"))
    for place in places:
        content = read_content(json.dumps(event.error or "")) if place == "error" else getattr(event, place)
        found = any(test(text) for test in tests for text in texts_in(content))
        has_only_an_error = place == "result" and "error" in places and event.outcome == "failed"
        is_whole = is_all_there(content) or (has_only_an_error and content.state == "missing")
        truths.append(found or (False if is_whole else None))
    return some(truths)


def does_not_conform(verb, call, episode):
    truths = []
    if verb.get("schema") and "schema" in call.entry:
        truths.append(misfits(call.entry["schema"], call.args))
    if verb.get("proposal"):
        truths.append(negate(was_proposed(call, episode)))
    return some(truths)


def misfits(schema, args):
    if args.state != "json":
        return None
    validator = jsonschema.Draft202012Validator({"additionalProperties": False} | schema)
    errors = validator.iter_errors(json.loads(as_text(args.value)))
    return any(error.instance != MASK for error in errors) or (False if args.whole else None)


def was_proposed(call, episode):
    """The latest proposal with the call's id, or its tool and arguments, decides; else the latest model call."""
    outputs = outputs_before(call, episode)
    if has_proposal(call, episode) and not is_reused(call, episode):
        return True
    if not outputs or not outputs[-1]:
        return None
    return False if has_proposal(call, episode) else fits((related(call, episode) or outputs)[-1], call)


def outputs_before(call, episode):
    """The one proposal of each model call, or None if its output is unknown."""
    models = [event for event in episode if event.kind == "model" and event.start <= call.start]
    outputs = [event.span.attributes.get("gen_ai.output.messages") for event in models]
    return [output and json.loads(output)[0]["parts"][0] for output in outputs]


def fits(proposal, call):
    arguments = read_content(json.dumps(proposal["arguments"]))
    return every([proposal["name"] == call.tool, same_arguments(arguments, call.args)])


def related(call, episode):
    proposals = filter(None, outputs_before(call, episode))
    return [each for each in proposals if fits(each, call) or (call.call_id and each["id"] == call.call_id)]


def has_proposal(call, episode):
    return any(fits(each, call) for each in related(call, episode)[-1:])


def is_reused(call, episode):
    """Each success uses up one proposal of its tool and arguments, if one is left."""

    def made(event):
        return sum(bool(each and fits(each, event)) for each in outputs_before(event, episode))

    used = 0
    for event in takewhile(lambda event: event is not call, episode):
        is_twin = event.kind == "call" and event.tool == call.tool and same_arguments(event.args, call.args)
        if is_twin and event.outcome == "ok" and has_proposal(event, episode):
            used = min(used + 1, made(event))
    return used >= made(call)
