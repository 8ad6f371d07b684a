"""Guards skip the stretches of a long text that their sieves clear, and must find the same as without that."""

import pytest

from payload_processor.testing import BackendReply, Harness
from tests.guards.support import CARD, CHAT, EMAIL, ask, config, deny, redact

FILLER = "All work and no play. " * 6000
STRETCH = 16384


def answer(guard, text):
    choice = {"message": {"content": "ok"}, "finish_reason": "stop"}
    return guard.send(ask(CHAT), BackendReply({"model": "m", "choices": [choice], "vendor": text}))


def planted(value):
    """At each end, and across the border between two stretches."""
    return [f"{FILLER[:at]} {value} {FILLER[at:]}" for at in (0, 4 * STRETCH - 4, 4 * STRETCH - 13, len(FILLER))]


@pytest.mark.parametrize("value", ["Project \n FALCON", "project fal\u200bcon", "top-7"])
def test_a_denied_value_is_found_anywhere_in_a_long_text(value):
    with Harness(config(deny("project falcon", patterns=[r"(?i)\bTOP-\d+"]))) as guard:
        assert answer(guard, FILLER).body["vendor"] == FILLER
        assert [answer(guard, text).status for text in planted(value)] == [403] * 4


@pytest.mark.parametrize(("value", "placeholder"), [(EMAIL, "<EMAIL>"), (CARD, "<CARD>")])
def test_only_the_value_is_masked_in_a_long_text(value, placeholder):
    with Harness(config(redact(directions=["response"]))) as guard:
        assert [answer(guard, text).body["vendor"] for text in planted(value)] == planted(placeholder)


def test_long_json_is_read_decoded():
    with Harness(config(deny("falcon"))) as guard:
        assert answer(guard, f'["{FILLER} fal\\u0063on {FILLER}"]').status == 403


def test_base64_is_not_read():
    media = "iVBORw0KGgo" * 100 + "falcon=="
    with Harness(config(deny("falcon"))) as guard:
        assert [answer(guard, text).status for text in (media, "data:image/png;base64,falcon==")] == [200, 200]
        assert [answer(guard, text).status for text in (f"{media} so", "x" * 2000 + "falcon")] == [403, 403]
