"""Large requests are estimated from a sample, which must agree with the full estimate or say nothing."""

import base64
import random

import orjson
import pytest

from bench import agents, prompts
from bench.traffic import CHAT, MESSAGES, RESPONSES, Script
from payload_plugins.tokens.estimate import estimate_input
from payload_plugins.tokens.rough import rough_input
from payload_processor import CycleState, Headers, InferenceRequest
from payload_processor.dialects import dialect_for
from payload_processor.testing import BackendReply


def request(raw, path=CHAT):
    return InferenceRequest(Headers({":method": "POST", ":path": path}), dialect_for("POST", path), raw)


def chat(*parts):
    return orjson.dumps({"model": "m", "messages": [{"role": "user", "content": list(parts)}]})


def text(value):
    return {"type": "text", "text": value}


@pytest.fixture(autouse=True, params=[0, 1000, 12345])
def offset(monkeypatch, request):
    monkeypatch.setattr("payload_plugins.tokens.rough._OFFSET", request.param)


def test_a_sample_agrees_with_the_full_estimate():
    large = [request(agents.never_seen(path, "m", Script(1), 1), path) for path in (MESSAGES, RESPONSES)]
    kinds = (prompts.prose, prompts.code, prompts.access_log, prompts.spaced_digits)
    large += [request(chat(text(prompts.text_of(lines, 50_000, 1)))) for lines in kinds]
    large.append(request(chat(text("港の水先案内人は潮を待てと言った。" * 2000))))
    guessed = [(guess, estimate_input(one)) for one in large if (guess := rough_input(CycleState(one)))]
    assert len(guessed) >= len(large) - 1
    for guess, estimate in guessed:
        assert guess == pytest.approx(estimate, rel=0.25)


def test_what_is_not_text_is_left_to_the_full_estimate():
    data = base64.b64encode(random.Random(1).randbytes(100_000)).decode()
    linked = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
    for raw in (chat(text(data)), chat(*[linked, text("a word " * 20)] * 200), chat(text("short"))):
        assert rough_input(CycleState(request(raw))) is None


def test_a_reply_without_counts_is_charged_the_full_estimate(harness):
    raw = chat(text(prompts.text_of(prompts.code, 50_000, 1)))
    result = harness({"plugins": [{"type": "token-usage"}]}).send(raw, BackendReply.saying("Hi", stream=False))
    assert result.metadata["input_tokens"] == estimate_input(request(raw))
