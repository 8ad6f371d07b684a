"""Reading the last user message, and adding to a prompt, in each dialect."""

import pytest

from payload_processor import Headers, InferenceRequest, Reject, dump_json
from payload_processor.dialects import dialect_for

CHAT, MESSAGES, RESPONSES, COMPLETIONS = (
    f"/v1/{n}" for n in ("chat/completions", "messages", "responses", "completions")
)
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "42"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "42"}


def request_of(path, body):
    return InferenceRequest(Headers({"content-type": "application/json"}), dialect_for("POST", path), dump_json(body))


def user(content):
    return {"role": "user", "content": content}


def text(words, kind="text"):
    return {"type": kind, "text": words}


def system(content, role="system"):
    return {"role": role, "content": content}


TOOL = {"role": "tool", "tool_call_id": "t", "content": "42"}
CASES = [
    (
        CHAT,
        {"messages": [user("old"), user("Q"), TOOL]},
        "Q",
        {"messages": [system("I"), user("old"), user("C\n\nQ"), TOOL]},
    ),
    (
        CHAT,
        {"messages": [system("S", "developer"), user([text("Q"), IMAGE, text("R")])]},
        "Q\nR",
        {"messages": [system("S\n\nI", "developer"), user([text("C"), text("Q"), IMAGE, text("R")])]},
    ),
    (CHAT, {"messages": [system([text("S")])]}, "", {"messages": [system([text("S"), text("I"), text("C")])]}),
    (
        MESSAGES,
        {"messages": [user("Q"), user([RESULT])]},
        "Q",
        {"messages": [user("C\n\nQ"), user([RESULT])], "system": "I"},
    ),
    (
        f"{MESSAGES}/count_tokens",
        {"system": [text("S")], "messages": [user([RESULT, text("Q")])]},
        "Q",
        {"system": [text("S"), text("I")], "messages": [user([RESULT, text("C"), text("Q")])]},
    ),
    (RESPONSES, {"input": "Q", "instructions": "S"}, "Q", {"input": "C\n\nQ", "instructions": "S\n\nI"}),
    (
        RESPONSES,
        {"input": [user([text("Q", "input_text")]), OUTPUT]},
        "Q",
        {"input": [user([text("C", "input_text"), text("Q", "input_text")]), OUTPUT], "instructions": "I"},
    ),
    (RESPONSES, {"input": [OUTPUT]}, "", {"input": [OUTPUT], "instructions": "I\n\nC"}),
    (COMPLETIONS, {"prompt": "Q"}, "Q", {"prompt": "C\n\nI\n\nQ"}),
    (COMPLETIONS, {"prompt": ["Q", "R"]}, "Q\nR", {"prompt": ["C\n\nI\n\nQ", "C\n\nI\n\nR"]}),
    ("/v1/embeddings", {"input": "Q"}, "", {"input": "Q"}),
    ("/v1/unknown", {"": "Q", "messages": [user("Q")]}, "", {"": "Q", "messages": [user("Q")]}),
]


@pytest.mark.parametrize(("path", "body", "question", "edited"), CASES)
def test_each_dialect(path, body, question, edited):
    request = request_of(path, body)
    assert request.last_user_text() == question
    assert request.add_instructions("I") == request.add_context("C") == (edited != body)
    assert request.body == edited


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES, COMPLETIONS])
@pytest.mark.parametrize(
    "odd", [None, 7, {}, [], [7], [[1, 2]], [user(None)], [user(7)], [user([7, {"type": "text"}])]]
)
def test_a_malformed_request_is_edited_or_refused_but_crashes_nothing(path, odd):
    request = request_of(path, dict.fromkeys(("messages", "input", "prompt"), odd))
    assert request.last_user_text() == ""
    try:
        assert request.add_context("ADDED")
    except Reject as refusal:
        assert refusal.status == 400
    else:
        assert b"ADDED" in request.raw or odd == []


def test_a_blank_text_adds_nothing_and_another_spelling_cannot_override_ours():
    assert not request_of(MESSAGES, {"messages": [user("Q")]}).add_context(" \n")
    with pytest.raises(Reject):
        request_of(MESSAGES, {"messages": [user("Q")], "System": "mine"}).add_instructions("I")
