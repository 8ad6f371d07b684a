from types import SimpleNamespace

import pytest

from payload_plugins.translate.routing import rests, retry_budget


@pytest.fixture
def clock(monkeypatch):
    """The time of rests and of the retry budget, which stands still until a test changes `now`."""
    clock = SimpleNamespace(now=1000.0)
    for module in (rests, retry_budget):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock
