"""Finds what `deny-content` denies in whole texts: those of a request, or of a message from an MCP server."""

from collections.abc import Hashable
from functools import reduce
from sys import getsizeof

from payload_plugins.guards.matching.decoding import Decoder, Form, has_escapes
from payload_plugins.guards.matching.lazy_dfa import step
from payload_plugins.guards.matching.pacing import BLOCK_CHARS, GROUPED_TEXTS, Steps, blocks
from payload_plugins.guards.matching.patterns import Patterns
from payload_plugins.guards.matching.phrase_sieve import PhraseSieve
from payload_plugins.guards.matching.phrases import Phrases
from payload_plugins.guards.matching.whole_scan import Tries, WholeScan
from payload_plugins.guards.turns import Turns
from payload_processor import PluginContext
from payload_processor.internal import recollection_of

# A model reads neighbouring texts of one role and kind as one, so a phrase may run across them.
# This is the role and kind of the last text, and as much of its end as a phrase could use.
_Carry = tuple[tuple[str, str] | None, str]
# A text as it is written, how it is read, what runs into it, and what the sieves are shown of it.
_Piece = tuple[str, Form, str, str]
_TUPLES_BYTES = 256


class DeniedTexts:
    """Serves all requests of one guard. Its methods give the name of the first rule that denies something, or ""."""

    def __init__(
        self, context: PluginContext, phrases: Phrases | None, sieve: PhraseSieve | None, patterns: Patterns | None
    ) -> None:
        self._name, self.memory = context.name, recollection_of(context)
        self._phrases, self._sieve, self._patterns = phrases, sieve, patterns
        self._tries = None if patterns is None else Tries(patterns)
        self._reach = phrases.reach if phrases else 1

    def in_turns(self, turns: Turns) -> Steps[str]:
        """A clean turn is remembered with what it carries on, and with what ran into it, if anything did."""
        name, recall, reach = self._name, self.memory.get, self._reach
        carry: _Carry = None, ""
        pieces: list[_Piece] = []
        learnt: list[tuple[Hashable, object, _Carry]] = []
        for turn, key in enumerate(turns.keys):
            if key is not None:
                known = recall((name, key))
                if (known and known[0] != carry[0]) or (known := recall((name, key, carry))):
                    carry = known[1]
                    continue
            speaker, tail = before = carry
            opening = None
            for text, source in turns.read(turn):
                if speaker != (speaker := (text.role, text.kind)):
                    tail = ""
                opening = opening or speaker
                form: Form = "arguments" if text.is_json else "plain"
                is_escaped = has_escapes(source, text.is_json)
                if source.isascii() and not is_escaped:
                    read = source
                elif len(source) <= BLOCK_CHARS:
                    read = Decoder(form).read(source, True)
                else:
                    read = yield from Decoder(form).whole(source)
                pieces.append((source, form, tail, read))
                tail = (tail + read[-reach:])[-reach:]
                if is_escaped and not text.is_json:
                    pieces.append((source, "arguments", "", (yield from Decoder("arguments").whole(source))))
                if not len(pieces) % GROUPED_TEXTS:
                    yield
            carry = speaker, tail
            if key is not None:
                is_alone = opening is not None and opening != before[0]
                learnt.append(((name, key) if is_alone else (name, key, before), opening, carry))
        if rule := (yield from self._in_pieces(pieces)):
            return rule
        for entry, first, carry in learnt:
            self.memory.put(entry, (first, carry), _TUPLES_BYTES + 2 * getsizeof(carry[1]))
        return ""

    def _in_pieces(self, pieces: list[_Piece]) -> Steps[str]:
        suspects: set[int] = set()
        if self._sieve is not None:
            suspects.update((yield from self._sieve.suspects([tail + read for _, _, tail, read in pieces])))
        if self._tries is not None:
            for position in (yield from self._tries.suspects([read for *_, read in pieces])):
                source, form, _, _ = pieces[position]
                if (yield from WholeScan(self._tries, ()).feed((yield from Decoder(form).whole(source)), True)):
                    suspects.add(position)
                    break
        for position in sorted(suspects):
            if rule := (yield from self.in_text(*pieces[position][:3])):
                return rule
        return ""

    def in_text(self, source: str, form: Form, tail: str = "") -> Steps[str]:
        phrases, decoder, decoded = self._phrases, Decoder(form), []
        reached = None if phrases is None else reduce(step, tail, phrases.start)
        for block, final in blocks(source):
            decoded.append(decoder.read(block, final))
            if phrases is not None and reached is not None:
                reached = reduce(step, decoded[-1], reached)
                if mark := phrases.mark_at_end(reached) if final else reached.mark:
                    return f"phrases[{mark - 1}]"
            yield
        if self._patterns is not None and (rule := (yield from self._patterns.first_match("".join(decoded)))):
            return rule.name
        return ""
