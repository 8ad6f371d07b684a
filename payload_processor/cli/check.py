"""`check`: what a config would do, without starting anything."""

import argparse
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import inf

from payload_processor.api.attempts import DescribesRoutes
from payload_processor.api.content.billing import DescribesPrices
from payload_processor.api.contracts.pinning import PinsServers
from payload_processor.config.document import ConfigError
from payload_processor.config.manifests import read_configs
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.chain.pipeline import Pipeline
from payload_processor.pipeline.chain.plugin import Step
from payload_processor.server.service import load_runtime
from payload_processor.server.settings import Settings


def check(arguments: argparse.Namespace, settings: Settings) -> int:
    missing = []
    if settings.secret_file and not os.path.exists(settings.secret_file):
        missing.append(f"there is no file {settings.secret_file} (--secret-file)")
        settings = replace(settings, secret_file=None)
    reports = []
    for name, document in read_configs(settings.config_file, settings.config_text).items():
        reports.append("\n".join([f"{name} is valid.", *_describe(load_runtime(settings, document).pipeline)]))
        missing += document.missing
    missing = list(dict.fromkeys(missing))
    if missing and arguments.require_secrets:
        raise ConfigError("\n".join(missing))
    print(*reports, sep="\n\n")
    if missing:
        print("\nsecrets not found here, which `serve` and `run` will not start without", *missing, sep="\n  ")
    return 0


def _describe(pipeline: Pipeline) -> Iterator[str]:
    if pipeline.gates or pipeline.pre or pipeline.picker:
        yield "\nevery request"
        yield from _row("request headers", pipeline.gates)
        yield from _row("pre-processors", pipeline.pre)
        yield from _row("picker", [pipeline.picker] if pipeline.picker else [])
    serves_mcp = any(isinstance(plugin.instance, PinsServers) for plugin in pipeline.plugins)
    for name, chain in pipeline.chains.items():
        yield f"\nprofile {name}"
        yield from _row("request", chain.request)
        yield from _row("translation", chain.encoders)
        yield from _row("response headers", chain.headers)
        yield from _row("response body", chain.bodies)
        yield from _row("response events", chain.events)
        yield from _row("response chunks", chain.chunks)
        yield from _row("MCP messages", chain.messages if serves_mcp else ())
        yield from _row("post-processors", chain.post)
        yield from _row("on finish", chain.finish)
        yield f"  {'responses':18}{_response_form(chain)}"
    yield from _failure_settings(pipeline)
    yield from _backends(pipeline)
    yield from _prices(pipeline)
    if pipeline.needs_response_body:
        yield (
            "\nEnvoy must send response bodies. With response_body_mode NONE the processor selects full duplex,\n"
            "which needs allow_mode_override: true."
        )
    else:
        yield "\nNo hook needs a response's body or its end: the gRPC stream closes after the last hook."


def _failure_settings(pipeline: Pipeline) -> Iterator[str]:
    if plugins := [plugin for plugin in pipeline.plugins if plugin.skips or plugin.timeout < inf]:
        yield "\nwhen a plugin fails"
    for plugin in plugins:
        timeout = f", timeout: {plugin.timeout:g}s" if plugin.timeout < inf else ""
        yield f"  {plugin.name:17} onError: {'skip' if plugin.skips else 'fail'}{timeout}"


def _backends(pipeline: Pipeline) -> Iterator[str]:
    for plugin in pipeline.plugins:
        if not isinstance(plugin.instance, DescribesRoutes):
            continue
        orders, warnings = plugin.instance.describe_routes(pipeline.called_backends)
        yield from _by_model(f"backends of {plugin.name}, by model", orders, warnings)


def _prices(pipeline: Pipeline) -> Iterator[str]:
    for plugin in pipeline.plugins:
        if isinstance(plugin.instance, DescribesPrices) and any(found := plugin.instance.describe_prices()):
            yield from _by_model(f"prices of {plugin.name}, by model, for a million tokens", *found)


def _by_model(title: str, rows: list[tuple[str, str]], warnings: list[str]) -> Iterator[str]:
    yield f"\n{title}"
    yield from (f"  {models:17} {text}" for models, text in rows)
    yield from (f"  warning: {warning}" for warning in warnings)


def _row(stage: str, steps: Iterable[Step]) -> Iterator[str]:
    first: dict[str, Step] = {}  # a plugin's attached parts go by its name
    if names := [step.plugin.name for step in steps if first.setdefault(step.plugin.name, step) is step]:
        yield f"  {stage:18}{' > '.join(names)}"


def _response_form(chain: Chain) -> str:
    if chain.buffers:
        return "buffered, for " + ", ".join(step.plugin.name for step in chain.bodies if not step.plugin.streams)
    return "streamed" if chain.reads_body else "streamed, untouched"
