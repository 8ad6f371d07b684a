"""The automata against slow, obvious references."""

import json
import re
import sys
import unicodedata
from contextlib import suppress
from functools import reduce
from random import Random
from typing import get_args

import pytest

from payload_plugins.guards.matching import lazy_dfa, pacing, patterns
from payload_plugins.guards.matching.decoding import QUOTE, Decoder
from payload_plugins.guards.matching.pacing import at_once
from payload_plugins.guards.matching.patterns import Patterns, PatternScan, Rule
from payload_plugins.guards.matching.phrases import Phrases
from payload_plugins.guards.matching.syntax import parse, without_optional_end
from payload_plugins.guards.pii.entities import Entity, rules_for
from payload_plugins.guards.pii.masking import Masker
from tests.guards.support import cut_at_random

ATOMS = ["a", "b", "c", "[ab]", "[^a]", ".", r"\w", r"\s", "(?i:A)"]
LOOKS = [r"\b", r"\B", "^", r"\Z", "(?=a)", "(?!b)", "(?<=a)", r"(?<!\w)", "(?m:^)", "(?m:$)"]
REPEATS = ["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "+?"]


def random_pattern(random, depth=3):
    kind = random.randrange(6 if depth else 2)
    if kind < 2:
        return random.choice(LOOKS if kind and random.random() < 0.5 else ATOMS)
    left, right = random_pattern(random, depth - 1), random_pattern(random, depth - 1)
    return (f"(?:{left}|{right})", f"(?:{left}){random.choice(REPEATS)}", left + right, left + right)[kind - 2]


def leftmost_longest(pattern, text):
    spans, start = [], 0
    while start < len(text):
        ends = range(len(text), start, -1)
        end = next(
            (e for e in ends if re.compile(rf"(?:{pattern})(?=(?s:.){{{len(text) - e}}}\Z)").match(text, start)), 0
        )
        spans += [(start, end)] if end else []
        start = end or start + 1
    return spans


def scan_in_pieces(automaton, pieces):
    scan, found = PatternScan(automaton), []
    for piece in pieces:
        if not scan.skim(piece):
            found += at_once(scan.feed(piece, False))
    return [(match.start, match.end) for match in found + at_once(scan.feed("", True))]


@pytest.fixture(params=["usual", "cramped"])
def room(request, monkeypatch):
    """Cramped, every scan crosses blocks and has its cache emptied under it."""
    if request.param == "cramped":
        monkeypatch.setattr(lazy_dfa, "MAX_CACHE_BYTES", 3000)
        monkeypatch.setattr(patterns, "BLOCK_CHARS", 2)


def test_patterns_find_what_re_finds_however_the_text_is_cut(room):
    random, matched = Random(1), 0
    for _ in range(250):
        pattern = random_pattern(random)
        try:
            node = parse(pattern)
        except ValueError:
            assert re._parser.parse(pattern).getwidth()[0] == 0
            continue
        automaton, trimmed = Patterns([Rule("p", node)]), Patterns([Rule("p", without_optional_end(node))])
        for _ in range(4):
            text = "".join(random.choices("aabbc \n", k=random.randint(1, 8)))
            expected = leftmost_longest(pattern, text)
            assert scan_in_pieces(automaton, [text]) == expected, (pattern, text)
            assert scan_in_pieces(automaton, cut_at_random(text, random)) == expected, (pattern, text)
            assert bool(at_once(trimmed.first_match(text))) == bool(expected), (pattern, text)
            matched += bool(expected)
    assert matched > 200


def test_phrases_find_what_a_search_of_the_normalised_text_finds(room):
    def normalised(text):
        return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())

    letters = ["a", "A", "ａ", "e", "é", "e\u0301", "ệ", "e\u0302\u0323", "s", "ß", "f", "i", "ﬁ", "하", "한", "ｶ", "ｶﾞ"]
    random, matched = Random(2), 0
    for _ in range(300):
        phrases = ["".join(random.choices(letters, k=random.randint(1, 3))) for _ in range(4)]
        automaton = Phrases(phrases)
        for _ in range(6):
            text = "".join(random.choices(letters, k=8))
            expected = any(normalised(phrase) in normalised(text) for phrase in phrases)
            assert bool(automaton.mark_at_end(reduce(lazy_dfa.step, text, automaton.start))) == expected, (
                phrases,
                text,
            )
            matched += expected
    assert 300 < matched < 1500


def test_json_is_decoded_and_mapped_back_however_it_is_cut():
    random = Random(3)
    for _ in range(300):
        value = "".join(random.choices('au"\\/\n\té😀\ud83d0', k=random.randint(0, 8)))
        source = json.dumps([value], ensure_ascii=random.random() < 0.7)
        decoder = Decoder("arguments")
        text = "".join(decoder.read(piece, False) for piece in cut_at_random(source, random)) + decoder.read("", True)
        assert text == f"[{QUOTE}{value}{QUOTE}]"
        for position in range(len(value) + 1):
            assert json.loads(source[: decoder.source_offset(2 + position)] + '"]') == [value[:position]]


def random_json(random, depth=2):
    kind = random.randrange(5 if depth else 3)
    if kind == 0:
        return random.choice([12, -1.5e-7, 123456, 0, 1e21, True, False, None])
    if kind < 3:
        return "".join(random.choices('a1"\\\n é😀\ud83d,:', k=random.randint(0, 6)))
    items = [random_json(random, depth - 1) for _ in range(2)]
    return items if kind == 3 else dict(zip(["k1", "e"], items, strict=True))


@pytest.mark.parametrize("pattern", [r"\d", r"\d\d", ".{1,3}", r"\W{1,2}", "[a-z]{2}", r"\S{1,9}", ":.{2}", r"\\"])
def test_masking_keeps_json_valid_whatever_the_pattern_and_the_cuts(pattern):
    random, automaton, changed = Random(6), Patterns([Rule("X", parse(pattern))]), 0

    def masker():
        return Masker("arguments", PatternScan(automaton), lambda name, value: "<X>", quotes_numbers=True)

    for _ in range(50):
        source = json.dumps({"a": random_json(random)}, ensure_ascii=random.random() < 0.5)
        whole, streamed = at_once(masker().whole(source)), masker()
        assert isinstance(json.loads(whole), dict)
        pieces = [streamed.feed(piece, False) for piece in cut_at_random(source, random)]
        assert "".join(pieces) + streamed.feed("", True) == whole
        changed += whole != source
    assert changed


def calls_made(action):
    """A measure of work that does not depend on the machine."""
    count = 0

    def profile(*_):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize("pattern", ["(a+)+b", "(a|aa)*c", "a|a.*b", "a.*a.*a.*b", r"(\w+\s?)+!"])
def test_work_grows_in_step_with_the_text_for_patterns_that_make_re_backtrack(pattern):
    def work(length):
        automaton = Patterns([Rule("p", parse(pattern))])
        return calls_made(lambda: at_once(PatternScan(automaton).feed("a" * length, True)))

    work(pacing.BLOCK_CHARS)  # the first scan of a process imports RE2
    assert work(4 * pacing.BLOCK_CHARS) <= 4.2 * work(pacing.BLOCK_CHARS)


def test_an_open_match_is_not_read_again_for_each_delta():
    def work(length):
        automaton = Patterns([Rule("p", parse("<a{1,1000}>"))])
        return calls_made(lambda: scan_in_pieces(automaton, "<" + "a" * length + ">"))

    assert work(800) <= 4.2 * work(200)


def test_the_cache_stays_bounded_when_every_character_makes_a_new_state(monkeypatch):
    monkeypatch.setattr(lazy_dfa, "MAX_CACHE_BYTES", 50_000)
    automaton = Patterns([Rule("p", parse("c[ab]{20}a"))])
    text = "".join(Random(4).choices("ab", k=5000))
    assert at_once(automaton.first_match(text)) is None
    assert at_once(automaton.first_match("c" + "b" * 20 + "a" + text))
    assert len(automaton._states) < 200


def test_skimming_holds_back_exactly_what_feeding_does():
    random, skimmed = Random(6), 0
    words = ["ada", "n", "t", "é", "中", "@b.co", "DE89", "de", "sk-", "eyJ", "+44", "4111", "1", "0", "x" * 20, QUOTE]
    built_in = Patterns([rule for entity in get_args(Entity) for rule in rules_for(entity)])
    cases = [(built_in, [*words, *"\\\n  -._:'("])] * 150
    for _ in range(150):
        with suppress(ValueError):
            rules = [Rule("p", parse(random_pattern(random)), longest=random.choice([3, 100])) for _ in range(2)]
            cases.append((Patterns(rules), "aabbc \n"))
    for automaton, tokens in cases:
        quick, general = PatternScan(automaton), PatternScan(automaton)
        for piece in (pieces := ["".join(random.choices(tokens, k=random.randint(0, 2))) for _ in range(24)]):
            skimmed += (is_skimmed := quick.skim(piece))
            found = [] if is_skimmed else at_once(quick.feed(piece, False))
            assert (found, quick.held) == (at_once(general.feed(piece, False)), general.held), pieces
    assert skimmed > 3000


def test_built_in_entities_are_masked_alike_however_the_text_is_cut():
    begin, end = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
    values = ["ada@example.com", "+44 20 7946 0958", "4111 1111 1111 1111", "NO9386011117947", "192.0.2.1", "fe80::1"]
    pieces = [*values, begin, end, "Ab1+" * 9, "hf_", "sk-", "+37.7749", "0044 ", "%40", *'\\nt\n "-.:/(1_>']
    automaton = Patterns([rule for entity in get_args(Entity) for rule in rules_for(entity)])
    random, masked = Random(5), 0

    def masker():
        return Masker("content", PatternScan(automaton), lambda name, _: f"<{name}>", quotes_numbers=True)

    for _ in range(300):
        text = "".join(random.choices(pieces, k=8))
        text = json.dumps([text]) if random.random() < 0.3 else text
        whole, stream = at_once(masker().whole(text)), masker()
        streamed = [stream.feed(piece, False) for piece in cut_at_random(text, random)]
        assert "".join(streamed) + stream.feed("", True) == whole, text
        masked += whole != text
    assert masked > 150
