"""These patterns find what differs between two results that say the same: times, timings and the ids of requests.

They read canonical JSON, in which a text's own quotes and line breaks are escaped. They are in RE2's syntax.
"""

_CLOCK = r"\d{1,2}:\d\d:\d\d(?:[.,]\d+)?"
_MOMENT = rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d(?::\d\d(?:[.,]\d+)?)?|{_CLOCK}"
_LENGTH_OF_TIME = r"(?:\d+(?:\.\d+)? ?(?:[nuµm]?s|m|h|(?:milli)?seconds?|secs?|minutes?|mins?|hours?) ?)+\b"
# "40s left" is not here, since a countdown is progress.
_TIMING = rf"\b(?:in|after|took|for|up|waited) {_LENGTH_OF_TIME}|{_LENGTH_OF_TIME} ?(?:ago|elapsed)"

# The id of a record is left alone: a queue that hands out another one each time is making progress.
_ID_OF_A_REQUEST = r"(?:request|req|trace|span|correlation|ray|call|chunk|response|invocation)[-_ ]?id|cf-ray|nonce"
_TIME = (
    r"timestamp|elapsed|duration|latency|took|retry[-_ ]?after"
    r"|(?:\b|\\n|(?:server|current|date|request|response|elapsed|execution|processing|run|up|total)[-_]?)time"
    r"|(?:checked|polled|updated|fetched|generated|retrieved)[-_ ]?at|(?:\b|_)(?:ts|now|age|as_of)"
)
_UNIT = r"(?:[-_ ]?(?:[num]?s|sec|secs|seconds|millis))?"
_IS = r"""[\\"']*(?: *[:=] *| )[\\"']*"""
_LABELLED = rf"(?:{_ID_OF_A_REQUEST}){_IS}[\w=+/.:-]+|(?:{_TIME}){_UNIT}{_IS}(?:{_MOMENT}|\d[\w.]*)|\breq_\w*\d\w*"
_COMPOSIO_LOG = rf"log_?id{_IS}log_[\w-]+"  # it comes with every result

VOLATILE = rf"(?i){_LABELLED}|{_COMPOSIO_LOG}|{_MOMENT}|{_TIMING}"
# A call that failed handed out no record, so any id in its result is that of the attempt.
VOLATILE_IN_A_FAILURE = (
    rf"{VOLATILE}|\b[0-9a-f]{{8}}(?:-?[0-9a-f]{{4}}){{2,}}\b|\b0x[0-9a-f]+|(?:attempt|retry|pid){_IS}#?\d+"
)
