"""Guards read only the turns that a client has not sent before, and decide as if they had read them all."""

import json
import re
from base64 import b64encode
from copy import deepcopy
from functools import reduce
from random import Random

import pytest

from payload_plugins.guards import turns
from payload_plugins.guards.matching.decoding import Decoder
from payload_plugins.guards.matching.lazy_dfa import step
from payload_plugins.guards.matching.phrase_sieve import PhraseSieve
from payload_plugins.guards.matching.phrases import Phrases
from payload_plugins.guards.matching.whole_scan import Tries
from payload_plugins.guards.pii.placeholders import placeholder_for
from payload_processor import CycleState, Headers, InferenceRequest, Reject, TextDelta
from payload_processor.dialects import dialect_for
from payload_processor.internal import Recollection, guarded_texts
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.pipeline.history import division
from payload_processor.pipeline.reply.sweep import Sweep
from payload_processor.testing import BackendReply
from tests.guards.support import (
    APIS_WITH_TOOLS,
    CARD,
    CHAT,
    EMAIL,
    GEMINI,
    KEY,
    MESSAGES,
    RESPONSES,
    config,
    deny,
    redact,
    restoring,
)

FILLER = "Nothing to see here. " * 800
MASKED = placeholder_for(KEY.encode(), "EMAIL", EMAIL)
DIGITS = placeholder_for(KEY.encode(), "EMAIL", "b@example.com")
HARMLESS = ["so", "it goes", "caf\u00e9", "a\\b", "", "12", " " * 30]
HALVES = ["BLUE", "blue\u200b", " bird", "bl", "ue b", "ird", " ", "\u200b" * 20, "cafe", "\u0301", "k-", "7"]
WHOLE = ["blue bird", "k-7", '{"a": "blue\\u0020bird"}']
PERSONAL = [EMAIL, "b@example.com", CARD, MASKED, DIGITS, "<MASKED_EMAIL>", '{"to": "a\\u0040example.com"}']
FIELDS = {
    CHAT: ("messages", "chat_template"),
    MESSAGES: ("messages", "system"),
    RESPONSES: ("input", "instructions"),
    GEMINI: ("contents", "systemInstruction"),
}


def turn_of(path, random, words):
    text, other, signed = words(), words(), random.choice(["c2ln", ""])
    role, file = random.choice(["user", "user", "assistant"]), b64encode(text.encode()).decode()
    arguments = json.dumps({"q": text})
    shapes = {
        CHAT: [
            {"role": "tool", "tool_call_id": "c", "content": text},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": arguments}}]},
            {"role": "assistant", "reasoning": text, "content": other, "reasoning_opaque": signed},
            {"role": role, "content": [{"type": "file", "file": {"file_data": f"data:text/plain;base64,{file}"}}]},
        ],
        MESSAGES: [
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": text}]},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"q": text}}]},
            {"role": "assistant", "content": [{"type": "thinking", "thinking": text, "signature": signed}]},
            {"role": role, "content": [{"type": "text", "text": text}, {"type": "text", "text": other}]},
        ],
        RESPONSES: [
            {"type": "function_call_output", "call_id": "c", "output": text},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": arguments},
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": text}], "encrypted_content": signed},
        ],
        GEMINI: [
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"output": text}}}]},
            {"role": "model", "parts": [{"functionCall": {"name": "f", "args": {"q": text}}}]},
            {"role": "model", "parts": [{"text": text, "thought": True, "thoughtSignature": signed}, {"text": other}]},
        ],
    }[path]
    plain = {"role": role, "parts": [{"text": text}]} if path == GEMINI else {"role": role, "content": text}
    odd = random.choice([{}, {"role": role}, {"role": role, "Content": text}, text])
    return random.choices([plain, random.choice(shapes), odd], [10, 8, 1])[0]


def conversations(path, seed, vocabulary, count):
    """Each is the one before it grown, edited, reordered or compacted. Some go back to an earlier one."""
    random, (field, instructions) = Random(seed), FIELDS[path]

    def words():
        return random.choice(["", "", " and "]).join(random.choices(vocabulary, k=random.choice([1, 1, 2])))

    earlier = [{"model": "m", "store": False, field: [turn_of(path, random, lambda: "Hi")]}]
    for _ in range(count):
        body = deepcopy(random.choice([earlier[-1]] * 4 + [random.choice(earlier)]))
        items, at = body[field], random.randrange(len(body[field]))
        match random.choice(["grow", "grow", "grow", "edit", "drop", "swap", "repeat", "compact", "setting"]):
            case "grow":
                items.append(turn_of(path, random, words))
            case "edit":
                items[at] = turn_of(path, random, words)
            case "drop" if len(items) > 1:
                del items[at]
            case "swap":
                items[at], items[-1] = items[-1], items[at]
            case "repeat":
                items.insert(at, random.choice(items))
            case "compact":
                items[:at] = [turn_of(path, random, words)]
            case _:
                name = random.choice([instructions, "tools", "metadata", "vendor"])
                tools = random.choice([[{"name": "f", "description": words()}], []])
                body[name] = {"tools": tools, "metadata": {"a": words()}}.get(name, words())
        if (yield body):
            earlier.append(body)


def state_for(path, body):
    return CycleState(InferenceRequest(Headers({":path": path}), dialect_for("POST", path), json.dumps(body).encode()))


def denies_a_phrase(phrases, path, body):
    """By the automaton alone, over every character."""
    speaker, reached = None, phrases.start
    for text in guarded_texts(state_for(path, body).request):
        reached = reached if speaker == (text.role, text.kind) else phrases.start
        speaker, source = (text.role, text.kind), text.value
        reached = reduce(step, Decoder("arguments" if text.is_json else "plain").read(source, True), reached)
        escaped = Decoder("arguments").read(source, True) if re.match(r"\s*[{\[].*\\", source) else ""
        if phrases.mark_at_end(reached) or phrases.mark_at_end(reduce(step, escaped, phrases.start)):
            return True
    return False


def all_of(self, texts):
    yield
    return list(range(len(texts)))


def both_ways(harness, monkeypatch, plugins, path, vocabulary):
    """Gives each body with what came of it, which is the same without memory and sieves."""
    monkeypatch.setattr(division, "LEAST_BYTES", 0)
    monkeypatch.setattr(division, "SAMPLED_TURN", 3)
    quick, general = harness(config(*plugins)), harness(config(*plugins))

    def outcome(gateway, body):
        reply = BackendReply.saying(TextDelta(f"{MASKED} {DIGITS}"), path=path, stream=path == GEMINI)
        result = gateway.send(body, reply, path=path)
        return result.status, result.upstream and (result.upstream.raw, result.text)

    def counts(gateway):
        families = gateway._runtime.registry.registry.collect()
        samples = [
            one for family in families if re.search("redactions|findings", family.name) for one in family.samples
        ]
        return sorted((sorted(one.labels.items()), one.value) for one in samples if one.name.endswith("_total"))

    bodies, goes_on = conversations(path, len(plugins) + len(vocabulary), vocabulary, 10**6), None
    for _ in range(80):
        body = bodies.send(goes_on)
        found = outcome(quick, body)
        with monkeypatch.context() as patch:
            patch.setattr(division, "MOST_BYTES", 0)
            patch.setattr(Tries, "suspects", all_of)
            patch.setattr(PhraseSieve, "suspects", all_of)
            assert found == outcome(general, body), body
        goes_on = found[0] == 200
        yield body, *found
    assert counts(quick) == counts(general) != []


@pytest.mark.parametrize("path", APIS_WITH_TOOLS)
def test_phrases_are_denied_as_the_automaton_finds_them(harness, monkeypatch, path):
    wording, statuses = ["blue bird", "caf\u00e9 "], []
    vocabulary = [*HARMLESS, *HALVES, *[" birdBLUE", "irdblue b", " bird, blue"] * 8, *WHOLE]
    for body, status, _ in both_ways(harness, monkeypatch, [deny(*wording)], path, vocabulary):
        assert status == 400 or (status == 403) == denies_a_phrase(Phrases(wording), path, body), body
        statuses.append(status)
    assert statuses.count(403) > 3 and statuses.count(200) > 30


@pytest.mark.parametrize("path", APIS_WITH_TOOLS)
@pytest.mark.parametrize(
    "plugins",
    [
        [deny("blue bird", patterns=["k-[0-9]+"]), restoring()],
        [redact(entities=["card"], action="log") | {"name": "trial"}, redact(reasoning="pass"), deny("<card> and")],
    ],
    ids=["restoring", "after an edit"],
)
def test_values_are_masked_counted_and_restored_alike(harness, monkeypatch, path, plugins):
    found = list(both_ways(harness, monkeypatch, plugins, path, [*HARMLESS, *PERSONAL, CARD, *WHOLE[1:]]))
    assert sum(bool(sent) and b"<CARD" in sent[0] for _, _, sent in found) > 5
    assert len(plugins) == 3 or any(sent and EMAIL in sent[1] for _, _, sent in found)


@pytest.mark.parametrize("path", [*APIS_WITH_TOOLS, "/v1/messages/count_tokens", "/v1/responses/compact"])
def test_the_turns_hold_all_texts_in_their_order(monkeypatch, path):
    monkeypatch.setattr(division, "LEAST_BYTES", 0)
    monkeypatch.setattr(division, "SAMPLED_TURN", 3)
    memory = Recollection(Runtime().memory)
    shape = next(api for api in APIS_WITH_TOOLS if path.startswith(api))
    extras = {name: {"format": {"a": name}, "variables": {"v": name}, "x": "two words"} for name in ("text", "prompt")}
    extras |= {"output_config": extras["text"], "generationConfig": {"stopSequences": ["stop"]}, "documents": ["doc"]}
    bodies, goes_on = conversations(shape, 1, [*HARMLESS, "data:image/png;base64,QUJD"], 10**6), None
    for _ in range(100):
        state = state_for(path, extras | bodies.send(goes_on))

        def outcome(texts):
            try:
                return [(id(text.holder), text.key, text.role, text.kind, text.value) for text in texts()]
            except Reject as refusal:
                return refusal.status

        divided = turns.Turns.of(state, memory)
        whole = outcome(lambda: guarded_texts(state.request))  # noqa: B023
        assert whole == outcome(lambda: [t for turn in range(len(divided.keys)) for t in divided.texts(turn)])  # noqa: B023
        goes_on = whole != 400


def chat(*texts):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in texts]}


def test_a_phrase_is_denied_across_turns_that_were_clean_before(harness):
    gateway = harness(config(deny("blue bird")))
    first, last = FILLER + "BLUE" + "\u200b" * 50, "ird" + FILLER
    assert gateway.send(chat(first, " b")).upstream and gateway.send(chat(first, " b", "ee", last)).upstream
    assert gateway.send(chat(first, " b", "ird")).status == 403
    assert gateway.send(chat(first, " b", last)).status == 403


def test_a_turn_is_read_once_for_all_guards_and_again_for_each_client(harness, monkeypatch):
    read = []
    monkeypatch.setattr(turns, "guarded_texts", lambda request, at: read.append(at) or guarded_texts(request, at))
    gateway = harness(config(deny("blue bird"), redact()))

    def places_read(key, *texts):
        read.clear()
        body = chat(FILLER, *texts) | {"tools": [{"type": "function", "function": {"name": "f"}}]}
        assert gateway.send(body, headers={"x-api-key": key}).upstream
        return [place if place == "tools" else place.turns[0]["content"][:3] for place in read if place]

    assert places_read("a", "one") == ["Not", "one", "tools"]
    assert places_read("a", "one", "two") == ["two"]
    assert places_read("b", "one", "two") == ["Not", "one", "two", "tools"]


class Copier:
    def process_request(self, state, request):
        request.body["messages"] = deepcopy(request.body["messages"])


def test_a_value_is_masked_though_a_plugin_between_two_guards_copied_the_messages(harness):
    gateway = harness(config(deny("blue bird"), {"type": f"{__name__}:Copier"}, redact()))
    for body in (chat(EMAIL), chat(FILLER, EMAIL), chat(FILLER, EMAIL)):
        assert gateway.send(body).upstream.body["messages"][-1]["content"] == "<EMAIL>"


def test_a_masked_run_is_not_read_again_and_its_values_are_still_restored(harness, monkeypatch):
    read = []
    monkeypatch.setattr(turns, "guarded_texts", lambda request, at: read.append(at) or guarded_texts(request, at))
    gateway, body = harness(config(restoring())), chat(FILLER, *(f"Turn {number}." for number in range(40)))
    for turn in body["messages"][1::2]:
        turn["role"] = "assistant"
    body["messages"][8]["content"] = f"Write to {EMAIL}."
    for _ in range(5):
        read.clear()
        result = gateway.send(body, BackendReply.saying(TextDelta(MASKED)))
        assert (result.upstream.body["messages"][8]["content"], result.text) == (f"Write to {MASKED}.", EMAIL)
    assert read == [""]


def echoing(instructions):
    reply = json.loads(BackendReply.saying(TextDelta("Hello."), path=RESPONSES, stream=False).raw)
    return BackendReply(json.dumps(reply | {"instructions": instructions}).encode())


def test_what_a_reply_repeats_is_read_once_for_each_client_and_set_of_placeholders(harness, monkeypatch):
    shown, show = [], Sweep._show
    monkeypatch.setattr(Sweep, "_show", lambda self, events, part: shown.append(events) or show(self, events, part))
    gateway = harness(config(deny("blue bird"), restoring()))

    def send(key, asked, repeated):
        shown.clear()
        body = {"model": "m", "store": False, "input": asked}
        result = gateway.send(body, echoing(FILLER + repeated), path=RESPONSES, headers={"x-api-key": key})
        was_read = any(events[0].text.startswith(FILLER) for events in shown)
        return was_read, result.body.get("instructions", "").removeprefix(FILLER) or result.status

    assert [send(key, "Hi", MASKED) for key in "aab"] == [(True, MASKED), (False, MASKED), (True, MASKED)]
    assert [send("a", EMAIL, MASKED) for _ in range(2)] == [(True, EMAIL)] * 2
    assert [send("a", "Hi", "blue bird") for _ in range(2)] == [(True, 403)] * 2


def test_a_value_in_a_tool_is_masked_though_the_tool_policy_between_two_guards_listed_the_tools_anew(harness):
    policy = {"type": "tool-policy", "parameters": {"rules": [{"side": "model", "allow": ["mail"]}]}}
    gateway = harness(config(deny("blue bird"), policy, redact()))
    body = {"model": "m", "input": "Hi", "tools": [{"type": "function", "name": "mail", "description": EMAIL}]}
    assert gateway.send(body, path="/v1/responses").upstream.body["tools"][0]["description"] == "<EMAIL>"
