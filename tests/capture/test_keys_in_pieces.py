"""A key that a model repeats in pieces is not saved, however they are laid out."""

import json
import re

import pytest

from payload_processor.capture.pieces import without_tokens
from payload_processor.capture.redaction import Redactor
from tests.capture.support import CLEAN, KEY, SAID, cut
from tests.support import chat

LAYOUTS = {
    "choices": lambda n, text: {"choices": [{"index": n, "delta": {"content": text}}]},
    "index-last": lambda n, text: {"choices": [{"text": text, "index": n}]},
    "calls": lambda n, text: {
        "choices": [{"index": 0, "delta": {"tool_calls": [{"index": n, "function": {"arguments": text}}]}}]
    },
    "items": lambda n, text: {"sequence_number": len(text), "output_index": n, "content_index": 0, "delta": text},
    "blocks": lambda n, text: {"index": n, "delta": {"partial_json": text}},
    "candidates": lambda n, text: {
        "candidates": [{"content": {"parts": [{"text": text}]}, **({"index": n} if n else {})}]
    },
}


def stream(events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


def in_turns(layout, texts):
    return stream(layout(n, piece) for pieces in zip(*texts, strict=True) for n, piece in enumerate(pieces))


@pytest.mark.parametrize("slash", [b"/", b"\\/"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_texts_that_take_turns_lose_the_key_and_nothing_else(layout, slash):
    for seed in range(10):
        redactor = Redactor(())
        redactor.header("authorization", f"Bearer {KEY}")
        texts = [cut(SAID, seed), cut(SAID.swapcase(), seed), cut(SAID, seed + 1)]
        saved = redactor.reply(in_turns(LAYOUTS[layout], texts).replace(b"/", slash))
        found = re.findall(rb'"(?:content|text|arguments|delta|partial_json)": (".*?")', saved)
        assert ["".join(map(json.loads, found[n::3])) for n in range(3)] == [CLEAN, SAID.swapcase(), CLEAN]


def entry(token):
    spelled = {"token": token, "logprob": -0.5, "bytes": list(token.encode())}
    return {**spelled, "top_logprobs": [spelled, {"token": '"]}', "logprob": -2.0}]}


def choice(text, tokens):
    message = {"role": "assistant", "content": text}
    return {"index": 0, "message": message, "logprobs": {"content": list(map(entry, tokens))}, "finish_reason": "stop"}


TOKENS = cut(SAID, 0)
GEMINI = {"chosenCandidates": [{"token": token, "tokenId": 4242} for token in TOKENS]}
LEGACY = {"tokens": TOKENS, "top_logprobs": [{token: -0.5} for token in TOKENS]}
SPELLED = {
    "chat": {"choices": [choice(SAID, TOKENS)]},
    "hidden-reasoning": {"choices": [choice("No.", TOKENS)]},
    "completion": {"choices": [{"text": "No.", "logprobs": LEGACY}]},
    "responses": {"output": [{"content": [{"text": SAID, "logprobs": list(map(entry, TOKENS))}]}]},
    "gemini": {"candidates": [{"content": {"parts": [{"text": "No."}]}, "logprobsResult": GEMINI}]},
    "ids": {"choices": [{"text": SAID, "token_ids": [4242], "prompt_logprobs": [None, {"4242": {}}]}]},
    "ollama": {"response": SAID, "context": [4242, 1]},
}


@pytest.mark.parametrize("name", SPELLED)
def test_tokens_that_spell_a_key_are_not_saved(saved, name):
    result, captured = saved({**SPELLED[name], "id": "last"})
    assert result.body == {**SPELLED[name], "id": "last"}
    for body in (captured.response.body, captured.attempts[0].reply.body):
        assert json.loads(body)["id"] == "last"
        assert not re.search(rb'"tokens?"|"bytes"|4242|Zq|Xw', body)


def test_the_ids_of_a_prompt_that_has_a_key_are_not_saved(saved):
    _, captured = saved({"prompt_token_ids": [4242], "choices": []}, asked=chat(SAID))
    assert json.loads(captured.response.body) == {"prompt_token_ids": [], "choices": []}


def test_other_tokens_are_saved(saved):
    result, captured = saved({"choices": [choice(SAID.swapcase(), cut(SAID.swapcase(), 0))]})
    assert captured.response.body == result.raw


def test_tokens_that_were_cut_short_go_too():
    assert without_tokens(b'{"text":"a","logprobs":{"content":[{"token":"sk') == b'{"text":"a","logprobs":null'


def test_what_a_guard_changed_has_no_key_either(saved):
    texts = [cut(f"Write to ada@example.com. {SAID}", seed) for seed in (0, 1)]
    ends = stream({"choices": [{"index": n, "delta": {}, "finish_reason": "stop"}]} for n in (0, 1))
    guard = {"type": "redact-pii", "parameters": {"directions": ["response"], "entities": ["email"]}}
    _, captured = saved(in_turns(LAYOUTS["choices"], texts) + ends, guard, asked=chat(stream=True, n=2))
    [stage] = [stage for stage in captured.stages if stage.hook == "process_response_event"]
    assert stage.before.decode() == f"Write to ada@example.com. {CLEAN}" * 2
    assert stage.after.decode() == f"Write to <EMAIL>. {CLEAN}" * 2
