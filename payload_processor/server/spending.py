"""Reading a gateway's ledger from outside it."""

import asyncio
from dataclasses import replace
from datetime import date

from payload_processor.api.contracts.spending import KeepsLedger, Spending
from payload_processor.config.loader import read_config
from payload_processor.server.service import load_runtime
from payload_processor.server.settings import Settings, SettingsError


def read_spending(settings: Settings, first: date | None = None, last: date | None = None) -> Spending:
    """Blocks. It needs no secret of the config but the URL of its Redis, and works whether or not the gateway runs."""
    document = read_config(settings.config_file, settings.config_text)
    pipeline = load_runtime(replace(settings, workers=1), document).pipeline
    for plugin in pipeline.plugins:
        if isinstance(plugin.instance, KeepsLedger):
            try:
                return asyncio.run(plugin.instance.read_spending(first, last))
            except (OSError, ValueError) as error:
                raise SettingsError(f"cannot read the ledger: {error}") from None
    raise SettingsError("give --config-file a config in which client-keys counts usage, since that keeps the ledger")
