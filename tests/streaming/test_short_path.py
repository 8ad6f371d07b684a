"""A stream gives the same with and without the short path for its deltas, however it is spelled and cut."""

import asyncio
import os
import re
from collections import Counter
from random import Random

import pytest

from payload_plugins.common.stored.references import Seals
from payload_plugins.guards.deny_content import DenyContent
from payload_plugins.translate.providers.bedrock.event_stream import EventStreamDecoder
from payload_processor import Completed, Delta, PartEnded, ReasoningDelta, Reject, TextDelta
from payload_processor.api.limits import Limits
from payload_processor.decoding.delta_frame import DeltaFrame
from payload_processor.decoding.stencil import Stencil
from payload_processor.pipeline.reply.event_stage import EventStage
from payload_processor.pipeline.reply.streamed import StreamedFlow
from payload_processor.pipeline.reply.sweep import Sweep
from payload_processor.streaming import ChatNormaliser, EventDecoder, JsonLinesDecoder
from payload_processor.testing import BackendReply, Harness
from tests.guards.support import CHAT, COMPLETIONS, GEMINI, MESSAGES, RESPONSES, ask, config, deny, redact
from tests.streaming.odd_streams import Backend
from tests.translate.backends import backend_config, chunk, sse
from tests.translate.clouds import delta

STREAMS = int(os.environ.get("STREAMS", "10"))  # for each route and chain
# Where a guard holds all of a translated chunk's text, only the general way sends a chat client the empty rest.
EMPTIED = re.compile(
    rb'data: \{[^\n]*"index":\d+,(?:"text":""|"delta":\{(?:"(?:reasoning_)?content":"")?\}),'
    rb'"logprobs":null,"finish_reason":null\}\]\}\n\n'
)


class Watch:
    observes_only = True

    def __init__(self):
        self.seen = []

    def process_response_event(self, state, response, event):
        frame = event.frame and (event.frame.raw, event.frame.payload, event.frame.event, event.frame.id)
        self.seen.append((event, frame, response.model, response.usage))


class Obey:
    """Does what the token says."""

    def process_response_event(self, state, response, event):
        text = event.text if isinstance(event, Delta) else ""
        if "<refuse>" in text:
            raise Reject(403, "Not allowed.")
        if "<wait>" in text or text == ".":
            return asyncio.sleep(0, [event.with_text("waited")] if len(text) > 1 else None)
        results = text and {
            "<drop>": [],
            "<split>": (event.with_text("a"), event.with_text("b")),
            "<think>": [ReasoningDelta("hm")],
            "<stop>": [event, Completed({0: "length"})],
            "<end>": [event, PartEnded(*event.key)],
            "<same>": [event],
            "<move>": [TextDelta("moved", 1)],
            "<slip>": "not a list",
            " 12": [event.with_text(" twelve")],
        }
        return results.get(text) if results else None


WATCH, OBEY = ({"type": f"{__name__}:{name}", "name": name} for name in ("Watch", "Obey"))
FIELDS = {  # some make the gateway hold the reply to a promise, or give a tool its name back
    COMPLETIONS: [{}, {}, {}, {"echo": True}, {"stop": ["s."]}, {"logprobs": 1}],
    CHAT: [{}, {}, {}, {"stop": ["s.", "a", "b", "c", "d"]}, {"functions": [{"name": "send"}]}],
    MESSAGES: [{}, {}, {"tools": [{"name": "a.b", "input_schema": {"type": "object"}}]}],
    RESPONSES: [{}, {}, {"tools": [{"type": "custom", "name": "send"}]}],
    GEMINI: [{}, {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}],
}
METER = {"type": "token-usage"}
KEYS = {"type": "client-keys", "parameters": {"clients": [{"name": "a", "keys": [{"sha256": "0" * 64}]}]}}
BUDGET = {"type": "token-budget", "parameters": {"keyHeader": ":method", "tokens": 10**9, "per": "1h"}}
RULE = {"side": "model", "allow": ["send"], "arguments": {"n": {"pattern": "12"}}}
ANY_CALL = {"side": "model", "allow": ["*"]}
POLICY = {"type": "tool-policy", "parameters": {"rules": [RULE]}}
GUARDS = [deny("bluebird"), redact(directions=["response"])]
CHAINS = {
    "bare": [],
    "watched": [METER, WATCH],
    "logged": [deny("bluebird", action="log"), WATCH],
    "company": [KEYS, *GUARDS, METER, WATCH],
    "edited": [WATCH, *GUARDS, OBEY, {**OBEY, "name": "again"}],
    # All hooks of these follow a part as bare text.
    "counted": [METER, deny("bluebird", action="log")],
    "guarded": [KEYS, *GUARDS, METER],
    "restored": [redact(directions=["request", "response"], restore=True, key="k" * 32), BUDGET],
    "policed": [POLICY],
    "governed": [{**POLICY, "parameters": {"rules": [ANY_CALL]}}, *GUARDS],
}
OWN_APIS = {CHAT: "chat", COMPLETIONS: "completions", MESSAGES: "messages", RESPONSES: "responses", GEMINI: "gemini"}
PASSED = "watched logged edited policed counted guarded governed restored"
# The client's API, the backend's API and its provider, and the chains.
ROUTES = [
    *((path, api, None, PASSED) for path, api in OWN_APIS.items()),
    *((path, "messages", "anthropic", "bare guarded edited") for path in (CHAT, MESSAGES, RESPONSES, GEMINI)),
    (RESPONSES, "responses", "openai", "counted company guarded"),
    (MESSAGES, "responses", "openai", "watched"),
    (MESSAGES, "chat", "openai", "counted guarded edited"),
    (CHAT, "chat", "huggingface", "watched"),
    (CHAT, "chat", "mistral", "watched"),
    (CHAT, "converse", "bedrock", "watched guarded"),
    (CHAT, "gemini", "gemini", "watched"),
    (CHAT, "cohere", "cohere", "watched"),
    (COMPLETIONS, "generate", "huggingface", "bare edited"),
]
OPTIONS = {"converse": {"region": "us-east-1"}, "responses": {"apis": ["responses"]}}


def counting(monkeypatch, counts, owner, name):
    """Counts the calls that give something."""
    original = getattr(owner, name)

    def counted(*arguments, **options):
        result = original(*arguments, **options)
        counts[name] += bool(result)
        return result

    monkeypatch.setattr(owner, name, counted)


def play(gateway, plugins, path, api, seed):
    reply, cuts = Backend(api, Random(seed)).reply_and_cuts()
    body = ask(path, stream=True, **FIELDS[path][seed % len(FIELDS[path])])
    if path == GEMINI:
        del body["model"], body["stream"]
    result = gateway.send(body, reply, path=path, cuts=cuts, client="a" if KEYS in plugins else None)
    seen = gateway.plugin("Watch").seen if WATCH in plugins else []
    is_passed = plugins[-1]["type"] != "translate"
    pieces = result.pieces if is_passed else [rest for piece in result.pieces if (rest := EMPTIED.sub(b"", piece))]
    heard, seen[:] = seen.copy(), []
    return seed, result.status, pieces, result.metadata, result.outcome, result.aborted, heard


@pytest.mark.parametrize(
    ("path", "api", "provider", "chain"),
    [(path, api, provider, chain) for path, api, provider, chains in ROUTES for chain in chains.split()],
)
def test_a_stream_gives_the_same_either_way(monkeypatch, time_machine, path, api, provider, chain):
    time_machine.move_to(1_700_000_000, tick=False)
    monkeypatch.setattr("secrets.token_hex", lambda size=8: "0" * size)
    monkeypatch.setattr(Seals, "seal", lambda _, id, *__: f"sealed_{id}")
    backend = backend_config(provider, options=OPTIONS.get(api))
    plugins = CHAINS[chain] + ([{"type": "translate", "parameters": {"backends": [backend]}}] if provider else [])
    first = Random(path + api + chain).randrange(10**6)
    seeds, counts = range(first, first + STREAMS), Counter()
    counting(monkeypatch, counts, Stencil, "text_in")
    counting(monkeypatch, counts, EventStage if CHAINS[chain] else StreamedFlow, "relay")
    with Harness(config(*plugins), limits=Limits(max_frame_bytes=900 if first % 4 == 0 else 100_000)) as gateway:
        quick = [play(gateway, plugins, path, api, seed) for seed in seeds]
        assert counts.pop("text_in") > STREAMS
        assert counts["relay"] > STREAMS or WATCH in plugins or OBEY in plugins

        monkeypatch.setattr(DeltaFrame, "cut", lambda *_, **__: None)
        monkeypatch.setattr(Sweep, "passes", lambda *_: False)
        for seed, expected in zip(seeds, quick, strict=True):
            assert play(gateway, plugins, path, api, seed) == expected
    assert not counts["text_in"]


def test_a_damaged_bedrock_frame_is_left_to_the_framing():
    framing, good = EventStreamDecoder(Limits()), delta(0, text="b")
    list(framing.feed(delta(0, text="a")))
    assert framing.payload_in(good) == framing.parse(good).payload
    for place, byte in enumerate(good):
        assert framing.payload_in(good[:place] + bytes([byte ^ 1]) + good[place + 1 :]) is None
        assert framing.payload_in(good[:place]) is None


def test_a_subclass_is_shown_every_frame():
    class Curious(ChatNormaliser):
        pass

    assert EventDecoder(ChatNormaliser()).stencil is not None
    assert EventDecoder(Curious()).stencil is None
    assert EventDecoder(ChatNormaliser(), JsonLinesDecoder()).stencil is None


class Stricter(DenyContent):
    def process_response_event(self, state, response, event):
        if isinstance(event, Delta) and "secret" in event.text:
            raise Reject(403, "Not allowed.")
        return super().process_response_event(state, response, event)


def test_a_subclass_of_a_built_in_guard_is_shown_every_delta(harness):
    gateway = harness(config({"type": f"{__name__}:Stricter", "parameters": {"phrases": ["zzz"]}}))
    result = gateway.replay(ask(CHAT, stream=True), BackendReply.saying("one", " two", " three", " secret"))
    assert (result.text, result.error) == ("one two three", "Not allowed.")


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_envoy_is_told_the_counts_while_a_guard_holds_all_text(harness, path):
    backends = [backend_config("anthropic")]
    gateway = harness(config(GUARDS[1], METER, {"type": "translate", "parameters": {"backends": backends}}))
    reply = BackendReply.saying("Key", " is: ", *["a1"] * 50, " end", path=MESSAGES)
    cuts = [end.end() for end in re.finditer(b"\n\n", reply.raw)][:-1]
    result = gateway.send(ask(path, stream=True), reply, path=path, cuts=cuts, abort_after=cuts[30])
    assert b'"a1' not in b"".join(result.pieces)
    assert "a1" not in result.text
    assert result.metadata["output_tokens"] == 25


def test_a_stream_that_does_not_fit_is_seldom_tried_again(monkeypatch):
    counts, decoder = Counter(), EventDecoder(ChatNormaliser())
    counting(monkeypatch, counts, ChatNormaliser, "delta_field")
    counting(monkeypatch, counts, Stencil, "fitting")
    for number in range(50):
        data = sse(chunk({"content": "a"}, created=number)).encode()
        assert list(decoder.feed(data))[-1] == TextDelta("a")
    assert +counts == {"delta_field": 5}
    for _ in range(16):
        assert list(decoder.feed(data)) == [TextDelta("a")]
    assert counts["fitting"] == 1
