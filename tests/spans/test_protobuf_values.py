"""The short cut for attribute values gives what the protobuf library gives."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue

from tracepolicy.spans.formats import otlp_proto


def field(number, content):
    length, size = bytearray(), len(content)
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + content


def request_with(*encoded_values):
    span = ExportTraceServiceRequest().resource_spans.add().scope_spans.add().spans.add()
    span.trace_id, span.span_id, span.start_time_unix_nano = b"t" * 16, b"s" * 8, 1
    attributes = b"".join(field(9, field(1, b"k") + field(2, value)) for value in encoded_values)
    return field(1, field(2, field(2, span.SerializeToString() + attributes)))


def decoded(*encoded_values):
    batch = otlp_proto.decode("span", [request_with(*encoded_values)], ["here"])
    return batch.problems or [(each["value"], each["is_json"]) for each in batch.rows["attributes"][0]]


def test_strings_of_every_length_of_header():
    texts = ["é" * (size // 2) + "x" * (size % 2) for size in (0, 1, 12, 13, 127, 128, 16383, 16384, 2**21 - 1, 2**21)]
    assert decoded(*(AnyValue(string_value=text).SerializeToString() for text in texts)) == [(t, False) for t in texts]


def test_a_string_that_is_not_utf8_is_damage():
    (problem,) = decoded(field(1, b"\xff"))
    assert "UTF-8" in problem.cause


alternatives = st.one_of(
    st.text(max_size=200).map(lambda text: AnyValue(string_value=text)),
    st.integers(-(2**63), 2**63 - 1).map(lambda number: AnyValue(int_value=number)),
    st.booleans().map(lambda flag: AnyValue(bool_value=flag)),
)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(alternatives | st.just(AnyValue()), st.booleans()), min_size=1, max_size=6))
def test_any_value_with_or_without_a_field_from_the_future(values):
    encoded = [value.SerializeToString() + field(15, b"new") * is_extended for value, is_extended in values]
    expected = []
    for value in map(AnyValue.FromString, encoded):
        plain = getattr(value, kind) if (kind := value.WhichOneof("value")) else None
        expected.append((plain, False) if isinstance(plain, str) else (kind and json.dumps(plain), True))
    assert decoded(*encoded) == expected
