"""Our messages against the ones generated from Envoy's own API."""

import dataclasses
import subprocess
import sys

import pytest
from envoy_data_plane.envoy.config.core import v3 as core
from envoy_data_plane.envoy.extensions.filters.http.ext_proc import v3 as filters
from envoy_data_plane.envoy.service.ext_proc import v3 as service
from envoy_data_plane.envoy.type import v3 as types
from google.protobuf.descriptor_pb2 import FieldDescriptorProto

from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire


def theirs(name):
    return next(getattr(module, name) for module in (service, filters, core, types) if hasattr(module, name))


@pytest.mark.parametrize("name", sorted(set(pb.DESCRIPTOR.message_types_by_name) - {"HeaderColumns", "Incoming"}))
def test_fields_have_envoys_numbers_and_types(name):
    their_fields = {field.name: field.metadata["betterproto"] for field in dataclasses.fields(theirs(name))}
    for field in pb.DESCRIPTOR.message_types_by_name[name].fields:
        kind = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        their = their_fields[field.name]
        if field.message_type and field.message_type.GetOptions().map_entry:
            assert (field.number, "map") == (their.number, their.proto_type)
            continue
        assert (field.number, field.is_repeated) == (their.number, their.repeated)
        assert kind == their.proto_type or (kind, their.proto_type) == ("int32", "enum")


def test_the_quick_view_of_a_message_has_the_same_fields():
    for view, whole in ((pb.Incoming, pb.ProcessingRequest), (pb.Incoming.Headers, pb.HttpHeaders)):
        view_fields, whole_fields = ({one.name: one.number for one in kind.DESCRIPTOR.fields} for kind in (view, whole))
        assert view_fields == whole_fields


@pytest.mark.parametrize("status", ["101", "200", "404", "599", "2000"])
@pytest.mark.parametrize("is_first", [True, False])
def test_a_status_is_read_wherever_it_stands(status, is_first):
    entries = [core.HeaderValue(key=":status", raw_value=status.encode()), core.HeaderValue(key="a", raw_value=b"300")]
    headers = bytes(core.HeaderMap(headers=entries if is_first else entries[::-1]))
    assert wire.read_status(pb.Incoming.Headers(headers=headers)) == int(status)


@pytest.mark.parametrize("name", list(pb.DESCRIPTOR.enum_types_by_name))
def test_enums_have_envoys_values(name):
    ours = {value.name: value.number for value in pb.DESCRIPTOR.enum_types_by_name[name].values}
    assert ours == {value.name: value.value for value in theirs(f"ProcessingMode{name}")}


def test_envoys_classes_read_a_joined_reply():
    joined = wire.reply("request_headers", {"a": ("1", "2"), "b": ()})
    joined += wire.mode_override(pb.BUFFERED, pb.FULL_DUPLEX_STREAMED)
    reply = service.ProcessingResponse.parse(joined)
    mutation = reply.request_headers.response.header_mutation
    assert [(o.header.key, o.header.raw_value, bool(o.append)) for o in mutation.set_headers] == [
        ("a", b"1", False),
        ("a", b"2", True),
    ]
    assert mutation.remove_headers == ["b"]
    assert reply.request_headers.response.clear_route_cache
    assert reply.mode_override.request_body_mode.name == "BUFFERED"
    assert reply.mode_override.response_body_mode.name == "FULL_DUPLEX_STREAMED"


@pytest.mark.parametrize(
    "pairs",
    [
        [("a", "1"), ("b", "é")],
        [("a", ""), ("b", "2")],
        [("a", "1"), ("b", "2"), ("a", "3")],
        [("A", "1"), ("a", "2")],
        [],
    ],
)
def test_headers_that_envoys_classes_wrote_are_read_right(pairs):
    entries = [core.HeaderValue(key=name, raw_value=value.encode()) for name, value in pairs]
    message = pb.Incoming.Headers.FromString(bytes(service.HttpHeaders(headers=core.HeaderMap(headers=entries))))
    assert sorted(wire.read_headers(message).pairs()) == sorted((name.lower(), value) for name, value in pairs)


def test_a_header_that_is_not_utf8_or_has_only_the_old_field_is_read():
    entries = [pb.HeaderValue(key="a", raw_value=b"caf\xe9"), pb.HeaderValue(key="b", value="old")]
    message = pb.Incoming.Headers(headers=pb.HeaderMap(headers=entries).SerializeToString())
    assert wire.read_headers(message) == {"a": "café", "b": "old"}


@pytest.mark.parametrize("size", [0, 1, 119, 120, 127, 128, 4095, 4096, 62000])
@pytest.mark.parametrize("end", [False, True])
def test_envoys_classes_read_a_body_piece(size, end):
    body = bytes(range(256)) * 256
    [piece] = wire.pieces("response_body", body[:size], end)
    streamed = service.ProcessingResponse.parse(piece).response_body.response.body_mutation.streamed_response
    assert (streamed.body, streamed.end_of_stream) == (body[:size], end)


def test_envoys_names_stay_free_for_plugins():
    program = """
import payload_processor.server.transports.reflection
from google.protobuf import descriptor_pool
descriptor_pool.Default().FindMessageTypeByName("envoy.service.ext_proc.v3.ProcessingRequest")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "KeyError" in result.stderr
