"""The messages that are read and written without protobuf, held against protobuf."""

from random import Random

from google.protobuf.json_format import MessageToDict

from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire

NO_CONTEXT = b"\x42\x00"  # as Envoy ends its messages


def body_message(body, kind="response_body", *, end=False):
    return pb.ProcessingRequest(**{kind: pb.HttpBody(body=body, end_of_stream=end)}).SerializeToString()


def test_a_chunk_of_any_usual_size_is_read_without_the_parser():
    for size in (*range(1, 300), 4000):
        body = Random(size).randbytes(size)
        assert wire.chunk_in(body_message(body) + NO_CONTEXT) == body


def test_no_other_message_is_taken_for_a_chunk():
    random, taken = Random(1), 0
    for _ in range(5000):
        body = random.randbytes(random.choice([0, 1, 2, 123, 124, 125, 126, 127, 128, 5000]))
        body += random.choice([b"", NO_CONTEXT, b"\x10\x01"])
        kind = random.choice(["response_body", "response_body", "request_body"])
        data = bytearray(body_message(body, kind, end=random.random() < 0.3))
        data += random.choice([b"", NO_CONTEXT, NO_CONTEXT, NO_CONTEXT * 2, b"\x50\x01", b"\x42\x02" + NO_CONTEXT])
        if random.random() < 0.3:
            data[random.randrange(min(len(data), 7))] = random.randrange(256)
        if (chunk := wire.chunk_in(bytes(data))) is not None:
            taken += 1
            message = pb.ProcessingRequest.FromString(bytes(data))
            message.DiscardUnknownFields()
            assert message == pb.ProcessingRequest(response_body=pb.HttpBody(body=chunk))
    assert taken > 300


def test_metadata_is_what_protobuf_would_write():
    random = Random(2)
    names = ["input_tokens", "cost", "", "é", "n" * 120, "n" * 200]
    values = [0, 1, -1, 2**53, 10**30, 0.0, 1.5, True, False, None, "", "中", "x" * 20000, [1, "a"], {"a": {"b": True}}]
    for turn in range(500):
        given = {
            name: random.choice(values if turn % 2 else values[:9])
            for name in random.sample(names, random.randrange(len(names)))
        }
        expected = pb.ProcessingResponse()
        expected.dynamic_metadata.get_or_create_struct(wire.METADATA_NAMESPACE).update(given)
        assert MessageToDict(pb.ProcessingResponse.FromString(wire.metadata(given))) == MessageToDict(expected)


def test_metadata_has_null_for_a_number_that_json_lacks():
    message = pb.ProcessingResponse.FromString(wire.metadata({"a": float("nan"), "b": 1, "c": [float("inf")]}))
    assert MessageToDict(message.dynamic_metadata) == {wire.METADATA_NAMESPACE: {"a": None, "b": 1, "c": [None]}}
