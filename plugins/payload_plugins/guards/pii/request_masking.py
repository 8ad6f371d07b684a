"""Masks the texts of one request, and never changes reasoning under its signature."""

from collections.abc import Callable, Iterable
from functools import cached_property
from sys import getsizeof
from typing import NamedTuple

from payload_plugins.guards.matching.decoding import Decoder, Form, has_escapes
from payload_plugins.guards.matching.pacing import GROUPED_TEXTS, Steps
from payload_plugins.guards.matching.patterns import Match
from payload_plugins.guards.matching.sieve import SIEVED_CHARS
from payload_plugins.guards.matching.whole_scan import Tries, WholeScan
from payload_plugins.guards.pii.masking import Masker, Scan
from payload_plugins.guards.pii.names import ScanWithNames
from payload_plugins.guards.pii.placeholders import KNOWN, MASKED_IN_REASONING, placeholder_for
from payload_plugins.guards.turns import Turns
from payload_processor import InferenceRequest, Text
from payload_processor.internal import Recollection, SavedRun, Signatures, compact_turns, look_for_edits, peek

_Names = dict[Text, list[Match]]
_FINDING_BYTES, _VALUE_BYTES = 800, 300  # beside their text


class Rules(NamedTuple):
    """What one guard does to every request."""

    name: str
    tries: Tries
    memory: Recollection
    edits: bool
    restores: bool
    skips_reasoning: bool


class _Finding(NamedTuple):
    """What a scan made of one text. It changes nothing until it is applied, so it can serve a later request too."""

    position: int  # among the texts of its turn
    masked: str
    is_reasoning: bool
    is_the_models: bool
    placeholders: dict[tuple[str, str], str]  # by kind and value
    counts: dict[str, int]  # by kind

    @property
    def size(self) -> int:
        values = sum(_VALUE_BYTES + getsizeof(value) for _, value in self.placeholders)
        # Once it has been written as JSON, a string that is not ASCII also keeps its UTF-8.
        encoded = 0 if self.masked.isascii() else len(self.masked.encode(errors="surrogatepass"))
        return _FINDING_BYTES + getsizeof(self.masked) + encoded + values


class _Originals(dict[str, str]):
    """Notes whether a scan has asked about a placeholder, since its result then depends on the turns before."""

    was_asked = False

    def __contains__(self, placeholder: object) -> bool:
        self.was_asked = True
        return super().__contains__(placeholder)


class RequestMasking:
    """`act` takes the guard's action on so many values of a kind. `request` is None for a text outside of any."""

    def __init__(
        self, rules: Rules, key: bytes | None, request: InferenceRequest | None, act: Callable[[str, int], None]
    ) -> None:
        self._rules = rules
        self._key = key
        self._request = request
        self._act = act
        self._made: dict[tuple[str, str], str] = {}  # a log repeats its values, and an HMAC is dear
        self.originals = _Originals()  # by their placeholders
        self._is_hidden: dict[str, bool] = {}  # by value: whether it first stood in a text that the model did not write
        self._changed_under_signature: list[Text] = []
        self._has_edited = False

    @cached_property
    def _signatures(self) -> Signatures:
        return Signatures(peek(self._request) if self._request else {})

    def run(self, turns: Turns, names: _Names) -> Steps[None]:
        try:
            yield from self._run(turns, names)
        finally:
            if self._has_edited and self._request is not None:
                look_for_edits(self._request)

    def _run(self, turns: Turns, names: _Names) -> Steps[None]:
        memory, guard, secret = self._rules.memory, self._rules.name, self._key
        findings: dict[int, list[_Finding]] = {}
        unseen: dict[int, bytes | None] = {}  # with the key to remember it by
        for turn, key in enumerate(turns.keys):
            if names and any(names.get(text) for text, _ in turns.read(turn)):
                unseen[turn] = None  # which names it has depends on the turns before
            elif key is None or (known := memory.get((guard, secret, key))) is None:
                unseen[turn] = key
            elif known:
                findings[turn] = known
        suspects = yield from self._suspects(turns, unseen, names)
        for turn in sorted([*findings, *suspects]):
            if turn in findings:
                yield from self._apply_again(findings[turn], turns, turn)
                continue
            texts: list[Text] = []
            self.originals.was_asked = False
            for position in suspects[turn]:
                if found := (yield from self._scan(position, *turns.read(turn)[position], names)):
                    findings.setdefault(turn, []).append(found)
                    self._apply(found, texts := texts or turns.texts(turn))
            if self.originals.was_asked:
                unseen[turn] = None
        for text in self._changed_under_signature:
            self._signatures.remove(text)
        for turn, key in unseen.items():
            if key is not None:
                made = findings.get(turn, ())
                memory.put((guard, secret, key), made, sum(finding.size for finding in made) if made else 0)

    def _apply_again(self, findings: list[_Finding], turns: Turns, turn: int) -> Steps[None]:
        """A run is remembered as it is once masked, unless that depends on earlier turns, as it does for reasoning."""
        rules, run = self._rules, turns.run_at(turn)
        memory, key = rules.memory.bulky, (rules.name, self._key, turns.keys[turn])
        masked = memory.get(key) if run and rules.edits else None
        if not rules.edits or (run and masked and run.swap(masked)):
            self._has_edited |= rules.edits
            for finding in findings:
                self._note(finding)
            yield
            return
        texts = turns.texts(turn)
        for finding in findings:
            self._apply(finding, texts)
            yield
        if run and not masked and len(run.turns) > 1 and not any(finding.is_reasoning for finding in findings):
            compact = compact_turns(run.turns)
            memory.put(key, SavedRun(compact), len(compact) + _FINDING_BYTES)

    def _suspects(self, turns: Turns, unseen: Iterable[int], names: _Names) -> Steps[dict[int, list[int]]]:
        """By turn, the positions of the texts that need a scan."""
        places, shown, certain = list[tuple[int, int]](), list[str](), set[int]()
        for turn in unseen:
            for position, (text, source) in enumerate(turns.read(turn)):
                if (is_reasoning := text.kind == "reasoning") and self._rules.skips_reasoning:
                    continue
                is_long = len(source) > SIEVED_CHARS
                if is_long or (names and names.get(text)) or (is_reasoning and _was_masked(text, source)):
                    certain.add(len(shown))
                    shown.append("")
                elif source.isascii() and not has_escapes(source, text.is_json):
                    shown.append(source)
                else:
                    shown.append(Decoder(_form_of(text)).read(source, True))
                places.append((turn, position))
                if not len(places) % GROUPED_TEXTS:
                    yield
        suspects: dict[int, list[int]] = {}
        for index in sorted(certain.union((yield from self._rules.tries.suspects(shown)))):
            turn, position = places[index]
            suspects.setdefault(turn, []).append(position)
        return suspects

    def _scan(self, position: int, text: Text, source: str, names: _Names) -> Steps[_Finding | None]:
        placeholders: dict[tuple[str, str], str] = {}
        counts: dict[str, int] = {}

        def replace(name: str, value: str) -> str:
            if name == KNOWN:
                return value
            if (placeholder := self._made.get(both := (name, value))) is None:
                placeholder = self._made[both] = placeholder_for(self._key, name, value)
            placeholders[both] = placeholder
            counts[name] = counts.get(name, 0) + 1
            return placeholder

        scan: Scan = WholeScan(self._rules.tries, self.originals)
        if found := names.get(text):
            scan = ScanWithNames(scan, found)
        # Quotes around a number would stay when a model copies it into a file.
        keeps_valid = text.is_json or not self._rules.restores
        masker = Masker(_form_of(text), scan, replace, quotes_numbers=keeps_valid, keeps_valid=keeps_valid)
        masked = yield from masker.whole(source)
        if not (counts or _was_masked(text, source)):
            return None
        is_the_models = text.role in ("assistant", "model") or text.kind in ("reasoning", "arguments")
        return _Finding(position, masked, text.kind == "reasoning", is_the_models, placeholders, counts)

    def _apply(self, finding: _Finding, texts: list[Text]) -> None:
        text, is_hidden = texts[finding.position], self._is_hidden
        if text.kind == "reasoning" and self._rules.edits and self._signatures.cover(text):
            # What a model wrote itself tells its provider nothing new. A value that was hidden from it is not its own.
            hidden = [is_hidden.setdefault(value, False) for _, value in finding.placeholders]
            if not (any(hidden) or _was_masked(text, text.value)):
                return
            self._changed_under_signature.append(text)
        self._note(finding)
        if self._rules.edits:
            self._has_edited = True
            text.value = finding.masked

    def _note(self, finding: _Finding) -> None:
        for name, count in finding.counts.items():
            self._act(name, count)
        for (_, value), placeholder in finding.placeholders.items():
            self._is_hidden.setdefault(value, not finding.is_the_models)
            if self._rules.restores:
                self.originals[placeholder] = value


def _form_of(text: Text) -> Form:
    return "arguments" if text.is_json else "content"


def _was_masked(text: Text, source: str) -> bool:
    """On its way to the client, and so no longer what its provider signed."""
    return text.kind == "reasoning" and MASKED_IN_REASONING in source
