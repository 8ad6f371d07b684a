"""Each shortcut that a request or its buffered reply may take gives what the general way gives."""

import json
import random
from itertools import groupby

import pytest

from payload_plugins.tokens import estimate
from payload_plugins.translate.formats.chat import read_messages
from payload_plugins.translate.formats.chat.read import read_chat
from payload_plugins.translate.neutral import ChatRequest, Message, TextPart
from payload_plugins.translate.turns import system_and_turns
from payload_processor import ENDPOINTS, Headers, InferenceRequest, Reject
from payload_processor.testing import Harness
from tests.translate.fleet import FLEET, fleet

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
        monkeypatch.setattr(ChatRequest, "has_only_text", False)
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
        system, turns = system_and_turns(request)
        found = [("system", system)] * bool(system) + [(turn.role, turn.parts) for turn in turns]
        assert found == [(turn.role, turn.parts) for turn in expected]
        assert repr(request.messages) == before


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_plain_messages_are_estimated_as_any_others(endpoint, monkeypatch):
    chance = random.Random(3)
    bodies = [json.dumps({"messages": conversation(chance), "input": "Hi"}).encode() for _ in range(150)]

    def estimates():
        requests = (InferenceRequest(Headers(), ENDPOINTS[endpoint], body) for body in bodies)
        return [outcome(estimate.estimate_input, request) for request in requests]

    quick = estimates()
    monkeypatch.setattr(estimate, "_split_plain_messages", lambda body: ([], body))
    assert estimates() == quick
