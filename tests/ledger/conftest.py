import logging
from types import SimpleNamespace

import pytest

from payload_plugins.ledger.ledger import LedgerSettings
from payload_plugins.ledger.opening import ledger_for
from payload_processor import Secret
from payload_processor.observability.metrics import MetricRegistry
from payload_processor.pipeline.chain.state_folder import StateFolder


@pytest.fixture
def context_of(tmp_path):
    """Each is that of another worker."""

    def make(workers=1):
        kept = {}
        return SimpleNamespace(
            name="books",
            workers=workers,
            offline=False,
            logger=logging.getLogger(),
            metrics=MetricRegistry(10),
            state_path=StateFolder(tmp_path / "state").path,
            shared=lambda key, create: kept.setdefault(key, create()),
        )

    return make


@pytest.fixture
async def open_ledger(context_of, start_redis):
    """Ledgers on one state folder, or on the Redis at `url`. `ledger.stop()` closes one early."""
    running = {}

    async def open_one(url=None, *, workers=1, lease_seconds=3600, context=None):
        settings = LedgerSettings(Secret(url) if isinstance(url, str) else url, lease_seconds, 1000)
        context = context or context_of(workers)
        ledger = ledger_for(settings, context)
        await ledger.start(settings)
        running[settings] = ledger
        ledger.stop = lambda settings=settings: running.pop(settings).close(settings)
        ledger.unavailable = lambda: context.metrics.registry.get_sample_value(
            "payload_processor_ledger_unavailable", {"plugin_name": "books"}
        )
        return ledger

    yield open_one
    for settings, ledger in running.items():
        await ledger.close(settings)
