"""What a reply of the Messages API says about its bill. The fields are those of anthropic.types.beta.BetaUsage."""

from typing import Any

from payload_processor.api.content.billing import Billing, SideWork
from payload_processor.api.content.events import Usage
from payload_processor.decoding.normaliser import token_count

BILLED_APART = ("compaction", "advisor_message")  # iterations that the top-level counts leave out
_OPTIONS = ("service_tier", "speed", "inference_geo")


def bill_usage(billing: Billing, usage: dict[str, Any]) -> None:
    for option in _OPTIONS:
        if option in usage:
            billing.served_at(option, usage[option])
    if writes := usage.get("cache_creation"):
        billing.count("cache_write_1h_tokens", writes.get("ephemeral_1h_input_tokens"))
    if tools := usage.get("server_tool_use"):
        billing.count("web_searches", tools.get("web_search_requests"))
    if iterations := usage.get("iterations"):
        billing.side_work = tuple(_side_work(one) for one in iterations if one.get("type") in BILLED_APART)


def bill_block(billing: Billing, block: dict[str, Any]) -> None:
    if block.get("type") == "server_tool_use" and str(block.get("name")).endswith("code_execution"):
        billing.add("code_runs")


def _side_work(iteration: dict[str, Any]) -> SideWork:
    names = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
    fresh, cached, stored, written = (token_count(iteration.get(name)) or 0 for name in names)
    billing = Billing()
    billing.count("cache_write_1h_tokens", (iteration.get("cache_creation") or {}).get("ephemeral_1h_input_tokens"))
    return SideWork(str(iteration.get("model") or ""), Usage(fresh + cached + stored, written, cached, stored), billing)
