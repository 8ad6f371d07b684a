"""Each quick way through a request's text gives what the general one gives."""

import json
import sys
import unicodedata
from functools import reduce
from ipaddress import IPv4Address, IPv6Address
from itertools import pairwise
from operator import le
from random import Random
from typing import get_args
from unittest.mock import patch

import pytest

from payload_plugins.guards import deny_content
from payload_plugins.guards.matching import patterns, phrase_sieve, whole_scan
from payload_plugins.guards.matching.decoding import QUOTE
from payload_plugins.guards.matching.lazy_dfa import step
from payload_plugins.guards.matching.pacing import at_once
from payload_plugins.guards.matching.patterns import Patterns, PatternScan, Rule
from payload_plugins.guards.matching.phrase_sieve import PhraseSieve, outline
from payload_plugins.guards.matching.phrases import Phrases
from payload_plugins.guards.matching.syntax import parse
from payload_plugins.guards.matching.whole_scan import Tries, WholeScan
from payload_plugins.guards.pii.entities import Entity, rules_for
from payload_processor.testing import BackendReply
from tests.guards.support import CARD, EMAIL, config, deny, redact, restoring
from tests.guards.test_matching import random_pattern

VALUES = [
    *(EMAIL, "zoë@example.рф", "a%40b.de", CARD, "4111 1111 1111 1111", "４１１１１１１１１１１１１１１１"),
    *("+44 20 7946 0958", "(415) 555-0132", "415\u2011555\u20110132", "030 1234 5678", "DE89 3704 0044 0532 0130 00"),
    *("10.0.0.1", "1.2.3.4.5", "2001:db8::1", "2025:12:00:01", "sk-" + "aB3" * 9, "s\u212a-" + "a" * 20),
    *("eyJab.eyJcd.ef", "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 30 + "\n-----END PRIVATE KEY-----"),
]
GAPS = [" ", " ", "", "\n", "\\n", QUOTE, ".", "1", "x", "é", "中", "?", "-", "\ud83d", "😀", " and then some words "]
FILLER = "Nothing to see here. " * 800


@pytest.fixture(params=["usual", "cramped"])
def room(request, monkeypatch):
    """Cramped, matches cross the ends of what the sieve sees. No text is too short or too slow for it."""
    monkeypatch.setattr(whole_scan, "MIN_SIEVED_CHARS", 0)
    monkeypatch.setattr(whole_scan, "_SPARE_CHARS", 10**9)
    if request.param == "cramped":
        monkeypatch.setattr(whole_scan, "SIEVED_CHARS", 5)
        monkeypatch.setattr(whole_scan, "LOOKAHEAD_CHARS", 1)


def both_ways(tries, text):
    return at_once(tries.matches(text)), in_pieces(tries.patterns, [text], sieved_above=sys.maxsize)[0]


def in_pieces(automaton, pieces, *, sieved_above):
    """The matches, and how much is held back after each piece."""
    scan, matches, held = PatternScan(automaton), [], []
    with patch.object(patterns, "LEAST_SIEVED_CHARS", sieved_above):
        for number, piece in enumerate(pieces, 1):
            matches += at_once(scan.feed(piece, number == len(pieces)))
            held.append(scan.held)
    return matches, held


def cut(random, text):
    places = [0, *sorted(random.choices(range(len(text) + 1), k=3)), len(text)]
    return [text[start:end] for start, end in pairwise(places)]


def is_streamed_alike(automaton, pieces):
    (matches, held), general = (in_pieces(automaton, pieces, sieved_above=size) for size in (0, sys.maxsize))
    return matches == general[0] and all(map(le, held, general[1]))


def test_any_patterns_match_alike(room):
    random, found = Random(1), 0
    for _ in range(250):
        sources = [random_pattern(random).replace("c", random.choice("cé中k")) for _ in range(2)]
        try:
            rules = [Rule(source, parse(source), longest=random.choice([3, 99])) for source in sources]
        except ValueError:
            continue
        tries = Tries(Patterns(rules, across_strings=random.random() < 0.5))
        texts = ["".join(random.choices(f'aaabbc \nAé中k\u212a?"{QUOTE}', k=random.randrange(16))) for _ in range(8)]
        suspects = at_once(tries.suspects(texts))
        for position, text in enumerate(texts):
            quick, general = both_ways(tries, text)
            assert quick == general, (sources, text)
            assert position in suspects or not general, (sources, texts, text)
            assert is_streamed_alike(tries.patterns, cut(random, text)), (sources, text)
            found += len(general)
    assert found > 1000


def test_the_entities_match_alike(room):
    random, kinds = Random(2), set()
    tries = Tries(Patterns([rule for entity in get_args(Entity) for rule in rules_for(entity)]))
    for _ in range(200):
        values = [
            value[random.choice([0, 0, 1]) : random.choice([None, None, -1])] for value in random.sample(VALUES, 4)
        ]
        text = "".join(random.choice(GAPS) + value + random.choice(GAPS) for value in values)
        quick, general = both_ways(tries, text)
        assert quick == general, text
        assert 1 in at_once(tries.suspects([values[0], text, values[1]])) or not general, text
        assert is_streamed_alike(tries.patterns, cut(random, text)), text
        kinds |= {match.name for match in general}
    assert kinds == {entity.upper() for entity in get_args(Entity)}


def test_a_value_that_comes_again_is_judged_by_its_new_surroundings(room):
    random, tries = Random(4), Tries(Patterns([rule for entity in get_args(Entity) for rule in rules_for(entity)]))
    for value in VALUES:
        text = "".join("".join(random.choices(GAPS, k=2)) + value for _ in range(60))
        for _ in range(20):
            before, after = random.choice(["version ", "call me ", "7 "]), random.choice([" 12 ", ".zip", "(", " "])
            text += f"{FILLER[:40]}{before}{value}{after}{FILLER[:12]}"
        quick, general = both_ways(tries, text)
        assert quick == general, text


def test_every_spelling_of_an_ipv6_address_is_found():
    random, tries = Random(5), Tries(Patterns(rules_for("ip")))
    for _ in range(300):
        groups = [0x2A01, *(random.choice([0, 0, 1, 0xDB8, 0xFFFF]) for _ in range(6)), 1]
        address = IPv6Address(":".join(f"{group:x}" for group in groups))
        dotted = f"{address.exploded[:30]}{IPv4Address(address.packed[12:])}"
        for spelling in (address.compressed, address.exploded.upper(), dotted):
            assert [match.value for match in at_once(tries.matches(f"reply to {spelling} soon"))] == [spelling]


@pytest.mark.parametrize(("pattern", "text"), [("a.*b|a", "a" * 5000), ("x+", "x" * 20_000), (r"\d{3}", "中" * 5000)])
def test_a_text_that_would_be_slow_to_try_takes_the_general_way(pattern, text):
    tries = Tries(Patterns([Rule("R", parse(pattern))]))
    quick, general = both_ways(tries, text)
    assert quick is None
    assert at_once(WholeScan(tries, ()).feed(text, True)) == general


def test_the_phrase_sieve_misses_no_phrase(monkeypatch):
    random, found, cleared = Random(3), 0, 0
    alphabet = [*"abfiAF  s", *"éßﬁ\u0301\u0345\u200b\t\u00a0ａ한하Σς’'\"\u212a\ud83d", QUOTE]
    for _ in range(150):
        phrases = ["".join(random.choices(alphabet[:-1], k=random.randint(1, 3))) + random.choice("abfé") for _ in "12"]
        automaton, sieve = Phrases(phrases), PhraseSieve(phrases)
        for _ in range(20):
            planted = random.choice(["", "\u200b"]).join(random.choice([str.upper, str, str.casefold])(phrases[0]))
            noise = ["".join(random.choices(alphabet, k=6)) for _ in "12"]
            text = random.choice([planted, ""]).join(noise)
            monkeypatch.setattr(phrase_sieve, "SIEVED_CHARS", random.choice([1, 3, 99]))
            is_suspect = 1 in at_once(sieve.suspects([noise[0], text, noise[1]]))
            if automaton.mark_at_end(reduce(step, text, automaton.start)):
                assert is_suspect, (phrases, text)
                found += 1
            cleared += not is_suspect
    assert found > 500 and cleared > 500


def test_a_long_piece_of_a_reply_is_denied_or_held_back_as_without_the_sieve(harness, monkeypatch):
    random, guard, statuses = Random(6), harness(config(deny("blue bird", "café"))), []
    words = [*["and so on, " * 9] * 3, "blue", "BLUE  ", "bl\u200bue", " bird", " ", "cafe", "\u0301", "\u200b" * 40]
    for _ in range(80):
        pieces = cut(random, "".join(random.choices(words, k=12)))
        events = [{"choices": [{"index": 0, "delta": {"content": piece}}]} for piece in pieces]
        events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
        raw = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
        replies = []
        for size in (0, sys.maxsize):
            monkeypatch.setattr(deny_content, "LEAST_SIEVED_CHARS", size)
            reply = BackendReply(raw.encode(), headers={"content-type": "text/event-stream"})
            replies.append(guard.send({**parts("Hi"), "stream": True}, reply).raw)
        assert replies[0] == replies[1], pieces
        statuses.append(b"error" in replies[0])
    assert 10 < sum(statuses) < 70


def test_the_order_of_marks_cannot_change_an_outline():
    marks = [chr(code) for code in range(sys.maxunicode) if unicodedata.combining(chr(code))]
    assert [mark for mark in marks if outline(mark)] == ["\u0345"]


def test_many_different_letters_have_the_outline_that_each_has_alone():
    text = "".join(map(chr, range(0xAC00, 0xAC80))) + "Ａé"
    assert outline(text) == b"".join(map(outline, text))


def parts(*texts):
    return {"model": "m", "messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in texts]}]}


def test_a_text_that_was_clean_as_prose_is_read_again_as_json(harness):
    arguments = json.dumps(FILLER + "bluebird " + EMAIL).replace("bird", r"\u0062ird").replace("@", r"\u0040")
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}
    as_call = {"model": "m", "messages": [{"role": "assistant", "tool_calls": [call]}]}
    denying, masking = harness(config(deny("bluebird"))), harness(config(redact()))
    assert denying.send(parts(arguments)).upstream and masking.send(parts(arguments)).upstream
    assert denying.send(as_call).status == 403
    assert b"<EMAIL>" in masking.send(as_call).upstream.raw


def test_a_text_with_a_finding_is_never_taken_for_clean(harness):
    denying, masking = harness(config(deny("bluebird", patterns=["k-[0-9]+"]))), harness(config(restoring()))
    for _ in range(2):
        assert denying.send(parts(FILLER + "bluebird" + FILLER)).status == 403
        assert denying.send(parts(FILLER + "k-1" + FILLER)).status == 403
        assert EMAIL.encode() not in masking.send(parts(FILLER + EMAIL)).upstream.raw
