"""`mcp pin`."""

import argparse
import asyncio
import sys

from payload_processor.api.contracts.pinning import PinsServers
from payload_processor.api.resources.secrets import scrub
from payload_processor.api.suggestions import suggest_or_list
from payload_processor.config.document import ConfigError
from payload_processor.config.loader import load_pipeline, read_config
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.server.settings import Settings


def mcp(arguments: argparse.Namespace, settings: Settings) -> int:
    # Pinning needs no secret but the servers' own, so it also works where providers' keys are not at hand.
    document = read_config(settings.config_file, settings.config_text)
    pipeline = load_pipeline(document, Runtime(settings.limits), placeholder_secrets=True)
    return asyncio.run(_pin(pipeline, arguments.servers, save=not arguments.check))


async def _pin(pipeline: Pipeline, wanted: list[str], *, save: bool) -> int:
    owner = next((plugin.instance for plugin in pipeline.plugins if isinstance(plugin.instance, PinsServers)), None)
    if owner is None:
        raise ConfigError("the config has no mcp plugin; name the gateway's config with --config-file")
    names = wanted or owner.pinned_servers or owner.server_names
    for name in names:
        if name not in owner.server_names:
            raise ConfigError(f'the config has no MCP server "{name}"{suggest_or_list(name, owner.server_names)}')
        if name not in owner.pinned_servers:
            raise ConfigError(f'the server "{name}" has no file for pins; give it `pins: {{file: {name}.pins.json}}`')
    try:
        return max([await _pin_one(owner, name, save=save) for name in names])
    finally:
        await pipeline.close()


async def _pin_one(owner: PinsServers, name: str, *, save: bool) -> int:
    try:
        report = await owner.pin(name, save=save)
    except (OSError, ValueError) as error:
        print(scrub(f'error: the server "{name}": {error}'), file=sys.stderr)
        return 1
    for line in report.changes:
        print(line)
    if not report.changes:
        print(f"{name}: its {report.definitions} definitions are those in {report.file}.")
    elif save:
        print(f"{name}: saved {report.definitions} definitions in {report.file}. Review the changes above.")
    else:
        print(f"{name}: its definitions differ from those in {report.file}.")
    return int(bool(report.changes) and not save)
