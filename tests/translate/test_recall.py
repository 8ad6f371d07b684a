"""Turns that a client has sent before are not translated again, and the backend cannot tell."""

import json
import random
from collections import Counter

import pytest

from payload_plugins.translate.backend import backend
from payload_plugins.translate.backend.backend import Backend
from payload_plugins.translate.recall.conversation import Conversation
from payload_processor import Reject
from payload_processor.pipeline.history import division
from payload_processor.testing import BackendReply, Harness
from tests.translate import fleet
from tests.translate.backends import backend_config, translate
from tests.translate.long_conversations import FIELDS, PATHS, Author, requests

LOOSE = {"unpairedCalls": True, "malformedArguments": True, "repeatedCallIds": False, "promptCache": True}
TIGHT = {"repeatedRoles": False, "emptyTurns": False, "systemMessages": "single", "loneDocuments": False}
OTHERS = {
    "hosted": backend_config("openai", model="gpt-5.2", options={"apis": ["chat", "responses"]}),
    "tgi": backend_config("huggingface", model="tgi", options={"server": "tgi"}),
    "loose": backend_config("ollama", model="m", modelRules=[LOOSE]),
    "loose-chat": backend_config("openai", model="m", modelRules=[LOOSE]),
    "tight": backend_config("openai", model="m", modelRules=[TIGHT]),
}
NAMES = [*fleet.FLEET, *OTHERS]


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    monkeypatch.setattr(division, "LEAST_BYTES", 0)


def config():
    whole = fleet.fleet()
    whole["plugins"][0]["parameters"]["backends"] += [{**one, "name": n, "models": [n]} for n, one in OTHERS.items()]
    return whole


def outcome(encode, *arguments, **options):
    try:
        sent = encode(*arguments, **options)
    except Reject as refusal:
        return refusal.message
    return sent.body, sent.headers.pairs(), sent._dropped, [*sent.client_names.items()], sent.demands


def seeded(api, seeds):
    return [(NAMES[seed % len(NAMES)], requests(api, random.Random(f"{api} {seed}"), 12)) for seed in seeds]


def compare(api, conversations, monkeypatch):
    """Returns how often each backend's request was put together from remembered turns."""
    encode, with_gaps, recalled, pairs = Backend.encode, Conversation._with_gaps, Counter(), []

    def both_ways(self, *arguments, state):
        pairs.append((outcome(encode, self, *arguments, state=state), outcome(encode, self, *arguments)))
        raise Reject(400, "Compared.")

    def counted(self):
        draft = with_gaps(self)
        recalled[name] += draft is not None
        return draft

    monkeypatch.setattr(Backend, "encode", both_ways)
    monkeypatch.setattr(Conversation, "_with_gaps", counted)
    monkeypatch.setattr(division, "SAMPLED_TURN", 3)
    monkeypatch.setattr(division, "RUN_TURNS", 3)
    with Harness(config()) as gateway:
        for number, (name, bodies) in enumerate(conversations):
            for turn, body in enumerate(bodies):
                body |= {} if api == "gemini" else {"model": name}
                gateway.send(json.dumps(body).encode(), path=PATHS[api].format(name))
                remembered, general = pairs.pop()
                assert remembered == general, (api, number, name, turn)
    return recalled


@pytest.mark.parametrize("api", PATHS)
def test_remembered_turns_give_the_same_bytes_and_report(api, monkeypatch):
    recalled = compare(api, seeded(api, range(len(NAMES))), monkeypatch)
    assert len(+recalled) >= len(NAMES) // 2
    assert recalled.total() > 50


THINKS = {"thinking": {"type": "enabled", "budget_tokens": 2000}}


@pytest.mark.parametrize(
    ("api", "name", "usual", "sixth", "last", "fields"),
    [
        ("gemini", "bedrock", "", "document", "document", {}),
        ("messages", "bedrock", "thought", "user speaks,no call", "", THINKS),
        ("messages", "bedrock", "", "text document", "document", {}),
        ("messages", "bedrock", "", "", "repeated id", {}),
        ("messages", "mistral", "", "new tool,error", "", {}),
        ("responses", "bedrock", "", "", "no tools", {}),
        ("responses", "hosted", "text first", "", "no result", {}),
        ("responses", "anthropic", "", "marker", "", {}),
        ("gemini", "openai", "", "", "no id", {}),
        ("chat", "mistral", "", "no id", "no id", {}),
        ("chat", "loose", "", "", "late result", {}),
    ],
)
def test_a_turn_that_reaches_back_finds_what_is_remembered(api, name, usual, sixth, last, fields, monkeypatch):
    author = Author(api, random.Random(1))
    author.rates, author.size, items = {}, 60, author.items([("user", [("text", "Begin.")])])
    settings = next(one for one in iter(author.settings, None) if len(one.get("tools", ())) == 2)
    settings = {key: settings[key] for key in ("tools", "max_tokens") if key in settings} | fields

    def bodies():
        for number, kinds in enumerate([usual] * 5 + [sixth, ""] + [usual] * 9 + [last] * 2):
            author.rates = dict.fromkeys(kinds.split(","), 1)
            items.extend(author.round())
            if number > 10:
                yield {**settings, FIELDS.get(api, "messages"): items}

    assert compare(api, [(name, bodies())], monkeypatch)[name]


def test_what_a_guard_makes_of_an_earlier_turn_is_what_is_sent():
    with Harness(translate(backend_config("mistral"), before=[{"type": "redact-pii"}])) as gateway:
        for rounds in range(40, 46):
            body = agent(rounds)
            if rounds > 43:
                body["messages"][40]["content"][0]["content"] = "Ask ann@example.com."
            sent = gateway.send(body, path=PATHS["messages"]).upstream.raw
            assert (b"Ask " in sent, b"ann@" in sent) == (rounds > 43, False)


def agent(rounds, model="m"):
    turns = [fleet.user("Begin.")]
    for number in range(rounds):
        turns += [fleet.calling(f"call_{number}"), fleet.answering(f"call_{number}", f"Result {number}.")]
    return fleet.request_in("messages", model, turns)


@pytest.fixture
def sizes(monkeypatch):
    """How many messages each run of the general path has read."""
    found, fit = [], backend.fit
    monkeypatch.setattr(
        backend, "fit", lambda request, signers: found.append(len(request.messages)) or fit(request, signers)
    )
    return found


def test_only_the_same_client_is_spared_its_earlier_turns(sizes):
    with Harness(translate(backend_config("mistral"))) as gateway:

        def read_for(key, body):
            sizes.clear()
            sent = gateway.send(body, path=PATHS["messages"], headers={"x-api-key": key}).upstream
            assert len(sent.body["messages"]) == len(body["messages"])
            return list(sizes)

        assert read_for("ann", agent(99)) + read_for("ann", agent(100)) == [199, 201]
        assert len(read_for("ann", agent(101))) > 1
        assert max(read_for("ann", agent(102))) < 25
        assert read_for("bob", agent(102)) == [205]
        assert all(max(read_for("ann", agent(rounds))) < 40 for rounds in range(103, 130))
        edited = agent(130)
        edited["messages"][120]["content"][0]["content"] = "Result 00."
        assert b"Result 00." in gateway.send(edited, path=PATHS["messages"], headers={"x-api-key": "ann"}).upstream.raw


def test_each_backend_of_a_group_gets_its_own_turns(sizes):
    backends = [backend_config(provider, name=provider, models=[]) for provider in ("mistral", "gemini")]
    group = {"models": ["m"], "backends": ["mistral"], "fallbacks": ["gemini"]}
    with Harness(translate(*backends, groups=[group])) as gateway:

        def sent():
            sizes.clear()
            result = gateway.send(agent(40), BackendReply(b"{}", status=500), path=PATHS["messages"])
            return sorted({request.raw for request in result.requests})

        first, *_, last = (sent() for _ in range(4))
    assert (len(first), last) == (2, first)
    assert max(sizes) < 15
