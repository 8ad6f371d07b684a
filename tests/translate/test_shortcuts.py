"""Each shortcut that a request or its buffered reply may take gives what the general way gives."""

import gzip
import json
import random
from datetime import UTC, datetime
from itertools import groupby

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from payload_plugins.tokens import estimate
from payload_plugins.translate import Outgoing
from payload_plugins.translate.formats.chat import read_messages
from payload_plugins.translate.formats.chat.read import read_chat
from payload_plugins.translate.neutral import Message, TextPart
from payload_plugins.translate.providers.bedrock.sigv4 import Keys, SigV4
from payload_processor import Headers, InferenceRequest, Reject, Secret, dump_json, load_json
from payload_processor.api.content.events import (
    Completed,
    Opaque,
    PartEnded,
    ReasoningDelta,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.dialects.common.side_texts import SideTextDelta
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire
from payload_processor.internal import ENDPOINTS
from payload_processor.pipeline.calling.served import TrackedHeaders
from payload_processor.pipeline.exchange import exchange
from payload_processor.pipeline.reply.attempt_judge import AttemptJudge
from payload_processor.testing import BackendReply, Harness
from tests.translate.backends import backend_config, translate
from tests.translate.fleet import FLEET, PATHS, fleet

TEXTS = ["Hi", "café, 12 €", "", " ", "\n\x1c\u2003", " x ", "\ud83d", "😀", "x-anthropic-billing-header: a\nb"]
IMAGE = {"url": "data:image/png;base64,AA==", "detail": "low"}
CALL = {"id": "call 1", "type": "function", "function": {"name": "look up", "arguments": "{"}}
ODD_MESSAGES = [
    {"role": "developer", "content": "Be brief."},
    {"content": "Backwards", "role": "user"},
    {"role": "user", "content": "Named", "name": "ann"},
    {"role": "user", "content": "Marked", "cache_control": {"type": "ephemeral"}},
    {"role": "user", "content": [{"type": "text", "text": ""}, {"type": "text", "text": "Two"}]},
    {"role": "user", "content": [{"type": "image_url", "image_url": IMAGE}]},
    {"role": "user", "content": [{"type": "file", "file": {"file_data": "AA=="}}]},
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "assistant", "reasoning_content": "Hm."},
    {"role": "assistant", "content": None},
    {"role": "tool", "tool_call_id": "call 1", "content": "Found"},
]  # fmt: skip
BAD_MESSAGES = [
    {"role": "tool", "content": "No id"},
    {"role": "User", "content": "x"},
    {"role": "two words", "content": "x"},
    {"role": ["user"], "content": "x"},
    {"role": "user", "Content": "x"},
    {"role": "user", "content": 7},
    {"text": "x", "content": "x"},
    "bare",
    7,
]


def conversation(chance):
    odd = chance.choice([[], ODD_MESSAGES[:5], ODD_MESSAGES, ODD_MESSAGES + BAD_MESSAGES])

    def message():
        if odd and chance.random() < 0.3:
            return chance.choice(odd)
        return {"role": chance.choice(["user", "user", "assistant", "system"]), "content": chance.choice(TEXTS)}

    return [message() for _ in range(chance.randint(1, 7))]


def outcome(work, *arguments):
    try:
        return work(*arguments)
    except Reject as refusal:
        return refusal.message


def test_plain_messages_reach_every_backend_as_they_do_the_long_way(monkeypatch):
    chance = random.Random(1)
    bodies = [{"model": name, "messages": conversation(chance)} for name in FLEET for _ in range(15)]

    def sent(gateway, body):
        result = gateway.send(json.dumps(body).encode())
        return (result.upstream.raw if result.upstream else result.raw), result.status

    with Harness(fleet()) as lenient, Harness(fleet(strict=True)) as strict:  # which names what is dropped
        quick = [sent(gateway, body) for body in bodies for gateway in (lenient, strict)]
        monkeypatch.setattr(read_messages, "_NEUTRAL_ROLES", ())
        assert [sent(gateway, body) for body in bodies for gateway in (lenient, strict)] == quick
    assert {status for _, status in quick} == {0, 400}


def test_turns_are_the_merged_messages_that_say_something():
    chance = random.Random(2)
    for _ in range(500):
        request = outcome(read_chat, {"messages": conversation(chance)})
        if isinstance(request, str):
            continue
        before = repr(request.messages)
        said = [m for m in request.messages if any(type(p) is not TextPart or p.text.strip() for p in m.parts)]
        expected = [
            Message(role, [p for m in group for p in m.parts if type(p) is not TextPart or p.text])
            for role, group in groupby(said, lambda message: message.role)
        ]
        system, turns = request.system_and_turns()
        found = [("system", system)] * bool(system) + [(turn.role, turn.parts) for turn in turns]
        assert found == [(turn.role, turn.parts) for turn in expected]
        assert repr(request.messages) == before


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_plain_messages_are_estimated_as_any_others(endpoint, monkeypatch):
    chance = random.Random(3)
    beside = [{}, {"input": "Hi"}, {"system": "Be brief."}, {"tools": [{"name": "look"}]}, {"tools": []}]
    bodies = [json.dumps({"messages": conversation(chance), **chance.choice(beside)}).encode() for _ in range(150)]

    def estimates():
        requests = (InferenceRequest(Headers(), ENDPOINTS[endpoint], body) for body in bodies)
        return [outcome(estimate.estimate_input, request) for request in requests]

    quick = estimates()
    monkeypatch.setattr(estimate, "_split_plain_messages", lambda body: ([], body))
    assert estimates() == quick


def reply_events(chance):
    def count():
        return chance.choice([None, 0, 7])

    def event():
        text = chance.choice([text for text in TEXTS if text])
        odd = [
            TextDelta(text, 0, 1),
            TextDelta(text, 0, 0, {"content": []}),
            SideTextDelta(text, -1),
            ReasoningDelta(text),
            ToolCallDelta("", 2, 0, "call_1", "look"),
            Signature("sig"),
            Opaque(),
        ]
        return chance.choice(
            odd if chance.random() < 0.1 else [TextDelta(text, chance.randrange(3)), PartEnded(TextDelta)]
        )

    reasons = chance.choice([{}, {0: "stop"}, {0: "length"}, {0: ""}, {0: "stop", 1: "stop"}])
    usage = chance.choice([None, Usage(count(), count(), count(), count(), count())])
    return [Started("m", "id-1"), *(event() for _ in range(chance.randrange(5))), Completed(reasons, usage)]


@pytest.mark.parametrize("endpoint", ["openai-chat", "openai-completions"])
def test_a_reply_of_plain_text_is_what_its_chunks_add_up_to(endpoint):
    chance, dialect, quick = random.Random(4), ENDPOINTS[endpoint], 0
    for _ in range(500):
        events = reply_events(chance)
        if reply := dialect.text_reply(events):
            assembled = dialect.assemble(dialect.writer().write(events))
            assert dump_json(reply | {"created": 0}) == dump_json(assembled | {"created": 0})
            quick += 1
    assert 100 < quick < 400


ANSWER = {
    "id": "msg_1",
    "content": [{"type": "text", "text": "Write to ann@example.com"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 3, "output_tokens": 5},
}


@pytest.mark.parametrize("path", PATHS.values())
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("others", [[], [{"type": "redact-pii", "parameters": {"directions": ["response"]}}]])
def test_a_groups_winner_is_the_same_when_decoded_once(path, stream, encoding, others, monkeypatch, time_machine):
    config = translate(backend_config("anthropic", name="a", models=[]), groups=[{"models": ["m"], "backends": ["a"]}])
    config["plugins"] += [{"type": "token-usage"}, *others]
    prompt = {"input": "Hi"} if "responses" in path else {"messages": [{"role": "user", "content": "Hi"}]}
    raw = json.dumps({"type": "message", "role": "assistant", "model": "m", **ANSWER}).encode()
    headers = {"content-type": "application/json", "content-encoding": encoding, "set-cookie": "a", "request-id": "r"}
    reply = BackendReply(gzip.compress(raw, mtime=0) if encoding == "gzip" else raw, headers=headers)
    time_machine.move_to(1.0, tick=False)
    monkeypatch.setattr("secrets.token_hex", lambda size: "0" * size)

    def seen():
        with Harness(config) as gateway:
            result = gateway.send(
                {"model": "m", "max_tokens": 9, "stream": stream, **prompt}, reply, path=path, cuts=[9]
            )
        return result.status, result.headers.pairs(), result.raw, result.metadata, result.outcome

    once = seen()
    monkeypatch.setattr(AttemptJudge, "decoded", None)
    assert seen() == once
    assert once[0] == 200
    assert once[3]["output_tokens"] == 5


def test_signatures_are_botocores(monkeypatch):
    chance, ours = random.Random(5), SigV4("eu-west-1")
    paths = ["", "/", "/model/a.b%3A0/converse", "/x//y/./z/../", "/é ~", "/m?b=2&a=1&a", "/m?a-b=1&a=%2F&&"]
    headers = {"content-type": "a/b;  c", "x-amzn-trace-id": "1", "x-amz-date": "old", "x-amz-content-sha256": "0"}
    headers |= {"x-amz-security-token": "old", "x-amzn-bedrock-trace": " é \t b "}
    for _ in range(300):
        secret, token, now = chance.choice("ab"), chance.choice([None, "a token"]), chance.choice([0, 86399, 2e9])
        given = dict(chance.sample(sorted(headers.items()), chance.randrange(4)))
        url, body = "https://bedrock.example:8443" + chance.choice(paths), chance.choice([b"", b"{}"])
        theirs = AWSRequest("POST", url, {**given, "host": "bedrock.example:8443"}, body)
        monkeypatch.setattr("botocore.auth.get_current_datetime", lambda now=now: datetime.fromtimestamp(now, UTC))
        SigV4Auth(Credentials("an-id", secret * 20, token), "bedrock", "eu-west-1").add_auth(theirs)
        keys = Keys(Secret("an-id"), Secret(secret * 20), token and Secret(token))
        added = ours.headers_for(Outgoing("POST", url, Headers({**given, "accept": "*/*"}), body), keys, now)
        assert given | added == {name.lower(): value for name, value in theirs.headers.items() if name != "host"}


@pytest.mark.parametrize("kind", ["request_headers", "request_body", "response_headers", "response_body"])
def test_header_changes_are_written_as_protobuf_writes_them(kind):
    chance, read = random.Random(6), pb.ProcessingResponse.FromString
    values = ["", "x", "é", "\t", *("x" * size for size in (*range(100, 130), 16384))]
    for _ in range(300):
        names = chance.sample([":path", "x", "xx", "n" * 130], chance.randint(1, 4))
        changes = {name: chance.choices(values, k=chance.choice([0, 1, 1, 1, 2])) for name in names}
        bare = {name: given[0] if len(given) == 1 else given for name, given in changes.items()}
        assert read(wire.reply(kind, bare)) == read(wire._build_reply(kind, changes, None))


def test_the_changes_that_envoy_is_told_give_the_headers_that_plugins_left():
    chance, names = random.Random(7), ["a", "B", "cookie"]
    for _ in range(300):
        pairs = [(chance.choice(names), chance.choice("12")) for _ in range(chance.randrange(4))]
        ours, envoys = TrackedHeaders(pairs), Headers(pairs)
        for _ in range(3):
            for _ in range(chance.randrange(4)):
                edit = chance.choice([ours.add, ours.__setitem__, lambda name, _, ours=ours: ours.pop(name, None)])
                edit(chance.choice(names), chance.choice(["1", "2", ""]))
            ours = ours.copy()
            reply = pb.ProcessingResponse.FromString(wire.reply("request_headers", ours.take_changes()))
            wire.apply_mutation(envoys, reply.request_headers.response.header_mutation)
            assert (sorted(envoys.pairs()), ours.has_changes()) == (sorted(ours.pairs()), False)


def test_envoys_ends_of_bodies_are_known_by_their_bytes():
    for kind, data in (("request_body", wire.REQUEST_END), ("response_body", wire.RESPONSE_END)):
        message = pb.ProcessingRequest.FromString(data)
        assert (message.WhichOneof("request"), getattr(message, kind)) == (kind, pb.HttpBody(end_of_stream=True))


@pytest.mark.parametrize("digits", range(17, 23))
def test_the_quick_search_for_long_integers_misses_none(digits):
    number = "9" * digits
    for text in (number, f"-{number}", f"[0.{number},{number}]", f'{{"{number}":0.{number}}}', f"[1e2,\n{number}]"):
        assert repr(load_json(text)) == repr(json.loads(text))


ODD_BODIES = [
    b'{"model": "anthropic", "messages": [{"role": "user", "content": "caf\\u00e9"}]}',
    b'{"model":"openai","messages":[{"role":"user","content":"\\ud83d"}]}',
    b'{"model":"openai","messages":[{"role":"user","content":"x"}],"seed":123456789012345678901234567890}',
    b'{"model":"anthropic","model":"openai","messages":[]}',
    b'{"model":"openai","Model":"anthropic"}',
    b'{"model":"openai","x":NaN}',
    b'{"model":"openai","x":%b}' % (b"[" * 220 + b"]" * 220),
    b'\xef\xbb\xbf{"model":"openai"}',
    b'{"model":',
    b"{}",
]


def test_a_large_body_that_is_parsed_in_steps_gives_the_same(monkeypatch):
    def sent(gateway):
        results = [gateway.send(body) for body in ODD_BODIES]
        return [(result.upstream and result.upstream.raw, result.status, result.raw) for result in results]

    with Harness(fleet()) as gateway:
        at_once = sent(gateway)
        monkeypatch.setattr(exchange, "LARGE_BODY_BYTES", 0)
        assert sent(gateway) == at_once


def test_edits_are_looked_for_only_in_a_body_that_was_handed_out(monkeypatch):
    request = InferenceRequest(Headers(), ENDPOINTS["openai-chat"], raw := b'{"model": "a", "stream": true}')
    with monkeypatch.context() as patch:
        patch.setattr("payload_processor.api.messages.body.dump_json", None)
        assert (request.model, request.stream, request.raw) == ("a", True, raw)
    request.body["model"] = "b"
    assert (request.model, request.raw) == ("b", b'{"model":"b","stream":true}')
