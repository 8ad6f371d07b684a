"""Turns that a client has sent before are not parsed again, and nobody can tell."""

import json
from hashlib import sha256
from random import Random

import pytest

from payload_plugins.translate.recall.conversation import Conversation
from payload_processor.api.messages import request as request_module
from payload_processor.dialects.common.carried import pack_call_id
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.history import division
from payload_processor.testing import BackendReply, Harness
from tests.guards.support import EMAIL, config, deny, restoring
from tests.translate import fleet
from tests.translate.backends import backend_config, translate
from tests.translate.long_conversations import PATHS, requests

SPELLINGS = {
    "compact": {"separators": (",", ":"), "ensure_ascii": False},
    "python": {},
    "indented": {"indent": "\t"},
}
MESSAGES = PATHS["messages"]


@pytest.fixture
def parsed(monkeypatch):
    """The sizes of the requests' bytes that were parsed."""
    sizes, load = [], request_module.load_checked
    monkeypatch.setattr(request_module, "load_checked", lambda raw, *rest: sizes.append(len(raw)) or load(raw, *rest))
    return sizes


@pytest.fixture
def both_ways(harness, monkeypatch):
    """Makes a function that sends to two gateways, of which one remembers nothing, and compares what they do."""

    def start(settings):
        quick, general = harness(settings), harness(settings)

        def outcome(gateway, raw, path, headers):
            result = gateway.send(raw, path=path, headers={"x-request-id": "1", **headers})
            if not (sent := result.upstream):
                return result.status, result.raw
            dropped = result.headers.get("x-gateway-dropped-fields")
            return sent.raw, sent.headers.get(":path"), sent.headers.get("content-length"), dropped

        def send(raw, path=MESSAGES, **headers):
            with monkeypatch.context() as patch:
                patch.setattr(division, "MOST_BYTES", 0)
                expected = outcome(general, raw, path, headers)
            assert outcome(quick, raw, path, headers) == expected
            return expected[0]

        return send

    return start


class Reader:
    """Stands for a plugin of another package, which now and then reads or edits an early turn."""

    def process_request(self, state, request):
        if "x-edit" in request.headers:
            turns = next(value for name in ("messages", "input", "contents") if (value := request.body.get(name)))
            assert {type(turn) for turn in turns} == {dict}
            if request.headers["x-edit"] == "yes":
                del turns[3:5]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("api", PATHS)
def test_growing_edited_and_compacted_conversations_fare_alike(both_ways, parsed, monkeypatch, api, spelling):
    monkeypatch.setattr(division, "LEAST_BYTES", 0)
    monkeypatch.setattr(division, "RUN_TURNS", 3)
    key = {"sha256": sha256(b"a-key").hexdigest()}
    client = {"name": "ann", "keys": [key], "models": ["*"], "budgets": [{"tokens": 10**12, "per": "1h"}]}
    before = [{"type": "client-keys", "parameters": {"clients": [client]}}, {"type": f"{__name__}:Reader"}]
    before += [deny("forbidden words"), restoring(), {"type": "token-usage"}]
    send, folded = both_ways(config(*before, *fleet.fleet()["plugins"])), 0
    chance = Random(f"{api} {spelling}")
    for name in ["anthropic", "azure", *chance.sample([*fleet.FLEET], 3)]:
        for body in requests(api, chance, 12):
            body |= {} if api == "gemini" else {"model": name}
            text = (
                json.dumps(body, **SPELLINGS[spelling])
                .replace(" 7\\n", f" {EMAIL}\\n")
                .replace("7\\n", f" {EMAIL} ", 2)
            )
            if chance.random() < 0.1:
                text = text.replace("3\\n", " forbidden words ", 1)
            edits = {"x-edit": chance.choice(["yes", "no"])} if chance.random() < 0.2 else {}
            send(raw := text.encode(), PATHS[api].format(name), authorization="Bearer a-key", **edits)
            folded += parsed[-1] < len(raw) * 0.8
    assert folded > 10


def agent(rounds, **fields):
    turns = [fleet.user("Begin.")]
    for number in range(rounds):
        turns += [fleet.calling(f"call_{number}"), fleet.answering(f"call_{number}", f"Result {number}. " * 60)]
    return {**fields, **fleet.request_in("messages", "m", turns)}


def compact(body):
    return json.dumps(body, separators=(",", ":")).encode()


def knowing(both_ways, *plugins, raw=compact(agent(40)), **backend):  # noqa: B008
    send = both_ways(translate(backend_config("anthropic", **backend), before=[deny("blue bird"), *plugins]))
    for _ in range(3):
        send(raw)
    return send


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_only_the_same_client_is_spared_the_parsing(both_ways, parsed, spelling):
    raw = json.dumps(agent(40), **SPELLINGS[spelling]).encode()
    send = knowing(both_ways, raw=raw)
    assert parsed[-1] < len(raw) / 5
    send(raw, **{"x-api-key": "another"})
    assert parsed[-1] == len(raw)


def test_a_growing_conversation_is_parsed_only_near_its_end(both_ways, parsed):
    send = knowing(both_ways)
    for rounds in range(41, 70):
        send(compact(agent(rounds)))
        assert parsed[-1] < len(compact(agent(11)))


class LateAuthenticator:
    def process_request(self, state, request):
        state.client = request.headers.get("x-who", "ann")


def test_nothing_is_saved_for_a_client_that_is_known_only_after_its_body_has_come(both_ways, parsed):
    send = knowing(both_ways, {"type": f"{__name__}:LateAuthenticator"})
    send(raw := compact(agent(40)), **{"x-who": "bob"})
    assert parsed[-1] == len(raw)


def test_conversations_that_begin_alike_are_all_recognised(both_ways, parsed):
    send, bodies = knowing(both_ways), [agent(40) for _ in range(8)]
    for number, body in enumerate(bodies):
        body["messages"][0]["content"] = "The same rules. " * 200 + "x" * (number // 2) + f"Task {number}."
    for _ in range(6):
        sizes = [send(raw := compact(body)) and parsed[-1] / len(raw) for body in bodies]
    assert max(sizes) < 0.2


@pytest.mark.parametrize(
    ("old", "new", "refusal"),
    [
        (b"Result 20. Result", b"blue bird. Result", 403),
        (b"Result 20. Result", b"Result 21. Result", None),
        (b'"call_20"', b'"call_20","id":"x"', 400),
        (b"Result 39.", b"\\ud83d", None),
        (b"Result 39.", b"\\q", 400),
        (b"Result 39.", b"\xff", 400),
        (b'"call_39"', b'"call_39","n":' + b"9" * 30, None),
        (b'"call_39"', b'"call_39","n":' + b"[" * 300 + b"]" * 300, 400),
        (b'"messages":[', b'"messages":[],"Messages":[', 400),
        (b'"messages":[', b'"messages":[{"role":"user","content":"blue bird"}],"messages":[', 400),
        (b'"messages":[', b'"messages" : [\r\n', None),
        (b'"messages":[', b'"messages":[,', 400),
        (b"{", b"\xef\xbb\xbf{", None),
    ],
)
def test_a_known_conversation_with_one_change_fares_as_an_unknown_one(both_ways, old, new, refusal):
    send, raw = knowing(both_ways), compact(agent(40))
    assert old in raw
    for _ in range(3):
        sent = send(raw.replace(old, new, 1))
        assert sent == refusal if refusal else type(sent) is bytes


def test_a_conversation_that_ends_right_after_a_run_is_read_whole(both_ways):
    send, body = knowing(both_ways), agent(40)
    for count in range(26, 42):
        raw = compact({**body, "messages": body["messages"][:count]})
        assert type(send(raw)) is bytes
        assert send(raw.replace(b"]}]", b"]},]")) == 400 or b"]}]" not in raw


def test_known_turns_in_another_list_of_the_same_name_are_only_data(both_ways):
    send, turns = knowing(both_ways), agent(40)["messages"]
    denied = [{"role": "user", "content": "blue bird"}]
    for _ in range(3):
        assert send(compact({"metadata": {"messages": turns}, **agent(0), "messages": denied})) == 403
        assert json.loads(send(compact(agent(40, metadata={"messages": turns}))))["metadata"] == {"messages": turns}
    assert type(send(compact(agent(40)))) is bytes


def test_a_configured_field_within_an_early_turn_is_set(both_ways):
    send = knowing(both_ways, overrides={"messages.5.content": "Replaced."})
    assert json.loads(send(compact(agent(40))))["messages"][5]["content"] == "Replaced."


def test_a_large_conversation_is_recognised_too(both_ways, parsed):
    body = agent(40)
    for turn in body["messages"][2:70:2]:
        turn["content"][0]["content"] += "More. " * 12_000
    send = knowing(both_ways, raw=(raw := compact(body)))
    for _ in range(4):
        send(raw)
    assert parsed[-1] < len(raw) / 10


def test_signed_reasoning_in_a_known_run_is_left_out_of_a_second_try(harness):
    gateway, body = harness(translate(backend_config("anthropic"))), agent(40)
    for turn in body["messages"][1:40:2]:
        turn["content"].insert(0, {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"})
    error = {
        "type": "invalid_request_error",
        "message": "messages.1.content.0: Invalid `signature` in `thinking` block",
    }
    for _ in range(5):
        result = gateway.send(body, BackendReply(compact({"type": "error", "error": error}), status=400), path=MESSAGES)
        assert [b'"signature"' in sent.raw for sent in result.requests] == [True, False]


def test_a_sealed_file_of_another_client_is_refused_in_a_known_conversation(harness):
    client = {"name": "ann", "keys": [{"sha256": sha256(b"a-key").hexdigest()}]}
    keys = {"type": "client-keys", "parameters": {"clients": [client]}}
    gateway, body = harness(translate(backend_config("anthropic"), before=[keys])), agent(40)
    for _ in range(4):
        assert gateway.send(body, path=MESSAGES, headers={"x-api-key": "a-key"}).upstream
    file = {"type": "document", "source": {"type": "file", "file_id": "file_gwa1_" + "a" * 40}}
    for place in (20, 80):
        edited = json.loads(compact(body))
        edited["messages"][place]["content"].append(file)
        assert gateway.send(edited, path=MESSAGES, headers={"x-api-key": "a-key"}).status == 404


def test_a_known_turn_loses_its_reference_to_a_denied_tool(both_ways):
    body, rules = agent(40), [{"side": "model", "deny": ["erase"]}, {"side": "model", "allow": ["*"]}]
    body["tools"].append({"name": "erase", "input_schema": fleet.SCHEMA, "defer_loading": True})
    body["messages"][20]["content"][0]["content"] = [{"type": "tool_reference", "tool_name": "erase"}]
    send = knowing(both_ways, {"type": "tool-policy", "parameters": {"rules": rules}}, raw=compact(body))
    assert b"tool_reference" not in send(compact(body))


@pytest.mark.parametrize(("signed_turns", "tries"), [(0, 1), (20, 2)])
def test_a_known_conversation_is_translated_for_a_second_try_only_if_it_had_reasoning(harness, signed_turns, tries):
    gateway, body = harness(translate(backend_config("gemini", model="gemini-3.8-flash"))), agent(40)
    for turn in body["messages"][1::2][:signed_turns]:
        turn["content"][0]["id"] = pack_call_id(turn["content"][0]["id"], "c2ln")
    for call, result in zip(body["messages"][1::2], body["messages"][2::2], strict=True):
        result["content"][0]["tool_use_id"] = call["content"][0]["id"]
    refusal = BackendReply(compact({"error": {"message": "Corrupted thought signature."}}), status=400)
    assert [len(gateway.send(body, refusal, path=MESSAGES).requests) for _ in range(7)] == [tries] * 7


@pytest.mark.parametrize(("is_signed", "tries"), [(False, 1), (True, 2)])
@pytest.mark.parametrize("api", ["messages", "responses"])
def test_reasoning_in_a_known_turn_of_a_body_that_passes_through_earns_a_second_try(harness, api, is_signed, tries):
    if api == "messages":
        backend, body, message = backend_config("anthropic"), agent(40), "Invalid `signature` in `thinking` block"
        body["messages"][31]["content"][:0] = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}] * is_signed
    else:
        backend = backend_config("openai", options={"apis": ["responses"]})
        message = "The encrypted content could not be verified."
        turns = []
        for number in range(40):
            if is_signed and number == 15:
                turns.append({"type": "reasoning", "summary": [], "encrypted_content": "gAAAAA"})
            turns.append({"type": "function_call", "call_id": f"c{number}", "name": "read", "arguments": "{}"})
            turns.append({"type": "function_call_output", "call_id": f"c{number}", "output": "word " * 200})
        body = {"model": "m", "input": [{"role": "user", "content": "Go."}, *turns]}
    gateway = harness(translate(backend))
    refusal = BackendReply(compact({"error": {"message": message, "code": "invalid_encrypted_content"}}), status=400)
    assert [len(gateway.send(body, refusal, path=PATHS[api]).requests) for _ in range(7)] == [tries] * 7


def test_what_is_remembered_has_a_gauge_of_its_own_so_that_of_requests_returns_to_zero(harness):
    gateway = harness(translate(backend_config("openai")))
    for _ in range(3):
        gateway.send(agent(40), path=MESSAGES)
    assert gateway.metric("payload_processor_remembered_bytes") > len(compact(agent(40)))
    assert gateway.metric("payload_processor_body_overhead_bytes") == 0


def test_what_is_remembered_is_forgotten_when_its_config_is_closed():
    with Harness(translate(backend_config("openai"))) as gateway:
        for _ in range(3):
            gateway.send(agent(40), path=MESSAGES)
        assert gateway.metric("payload_processor_remembered_bytes") > 0
    assert gateway.metric("payload_processor_remembered_bytes") == 0


def test_a_long_opening_is_not_translated_once_for_each_run_in_one_request(harness, monkeypatch):
    trials, attempt = [], Conversation._try
    monkeypatch.setattr(Conversation, "_try", lambda *arguments: trials.append(1) or attempt(*arguments))
    gateway, body = harness(translate(backend_config("gemini"))), agent(100)
    body["messages"][0]["content"] = "Read this. " * 60_000
    for _ in range(4):
        gateway.send(body, path=MESSAGES)
    assert 0 < len(trials) <= 4


def test_guards_keep_few_keys_for_a_conversation_without_rounds_and_still_see_its_edits(both_ways, monkeypatch):
    keys, put = [], Recollection.put
    monkeypatch.setattr(Recollection, "put", lambda self, key, *rest: keys.append(key) or put(self, key, *rest))
    send = both_ways(config(deny("blue bird"), restoring()))
    turns = [{"role": "user", "content": f"Line {number}. {EMAIL * (number % 99 == 0)} "} for number in range(1000)]
    for _ in range(3):
        assert EMAIL.encode() not in send(raw := compact({"model": "m", "messages": turns}))
    assert len(keys) < 200
    assert send(raw.replace(b"Line 63.", b"blue").replace(b"Line 64.", b"bird")) == 403


class Undoing:
    def process_request(self, state, request):
        given, request.raw = request.raw, b"{}"
        request.raw = given


@pytest.mark.parametrize("rounds", [1, 40])
def test_values_are_masked_after_a_plugin_has_replaced_the_bytes_and_put_them_back(harness, rounds):
    gateway, body = harness(config(deny("blue bird"), {"type": f"{__name__}:Undoing"}, restoring())), agent(rounds)
    body["messages"][2]["content"][0]["content"] = EMAIL
    for _ in range(6):
        assert EMAIL.encode() not in gateway.send(body, path=MESSAGES).upstream.raw


def test_a_conversation_that_is_cut_back_to_a_turn_of_the_model_is_marked_for_caching_alike(both_ways):
    send, turns = both_ways(translate(backend_config("anthropic", model="claude-haiku-4-5"))), [fleet.user("Begin.")]
    for number in range(30):
        turns += [fleet.assistant(f"Step {number}."), fleet.user("Go on. " * 200)]
    for count in (*[len(turns)] * 6, *range(len(turns), 26, -1)):
        assert b"cache_control" in send(compact(fleet.request_in("chat", "m", turns[:count])), PATHS["chat"])
