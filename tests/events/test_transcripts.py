"""Reading a long history from its end."""

import json

import pytest

from tests.captured import built, named
from tracepolicy.events.transcripts.turns import latest_turns, messages_in


def flattened(messages):
    entries = [(f"{at}.message.{key}", value) for at, each in enumerate(messages) for key, value in each.items()]
    return {"flattened": [{"key": key, "value": value} for key, value in sorted(entries)]}


@pytest.mark.parametrize("spelled", [list, flattened])
def test_only_what_follows_the_assistants_last_message_is_read(spelled):
    history = [{"role": ("user", "assistant")[n % 2], "content": str(n)} for n in range(21)]
    assert messages_in(json.dumps(spelled(history)), "user", latest=True) == history[-2:]
    assert messages_in(json.dumps(spelled(history[::2])), "user", latest=True) == history[::2]


def test_the_new_turns_of_real_inputs_are_the_same_from_either_end():
    shortened = 0
    for name in named("*/*")[::4]:
        for text in built(name).table["input"].drop_nulls():
            whole, end = messages_in(text, "user"), messages_in(text, "user", latest=True)
            assert (whole and latest_turns(whole)[1]) == (end and latest_turns(end)[1])
            shortened += whole != end
    assert shortened > 10
