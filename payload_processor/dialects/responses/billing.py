"""What the hosted tools in a reply of the Responses API add to its bill."""

from typing import Any

from payload_processor.api.content.billing import Billing, SideWork
from payload_processor.api.content.events import Usage
from payload_processor.dialects.common.usage import bill_usage, read_usage

_UNIT_OF_ITEM = {"file_search_call": "storage_searches", "code_interpreter_call": "code_runs"}
_FREE_WEB_ACTIONS = ("open_page", "find_in_page", "find")
DEFAULT_IMAGE_MODEL = "gpt-image-1"  # as in openai.types.responses.tool.ImageGeneration
# For a reply that does not count its images' tokens: those of the largest size, from OpenAI's guide to images.
_IMAGE_TOKENS = {"low": 408, "medium": 1584, "high": 6240}


def bill_item(billing: Billing, item: dict[str, Any]) -> None:
    """For an item that is done. A stream that is cut short has still run its tools."""
    kind = item.get("type")
    if kind == "web_search_call":
        if item.get("status") != "failed" and (item.get("action") or {}).get("type") not in _FREE_WEB_ACTIONS:
            billing.add("web_searches")
    elif unit := _UNIT_OF_ITEM.get(str(kind)):
        billing.add(unit)


def bill_response(billing: Billing, response: dict[str, Any]) -> None:
    """For a finished response, whose own list of items takes the place of those counted on the way."""
    billing.served_at("service_tier", response.get("service_tier"))
    bill_usage(billing, response.get("usage") or {})
    items = response.get("output") or ()
    listed = Billing()
    for item in items:
        bill_item(listed, item)
    billing.units.update(listed.units)
    tools = response.get("tool_usage") or {}
    billing.count("web_searches", (tools.get("web_search") or {}).get("num_requests"))
    if images := [item for item in items if item.get("type") == "image_generation_call" and item.get("result")]:
        billing.side_work = (_drawing(response, images, tools.get("image_gen") or {}),)


def _drawing(response: dict[str, Any], images: list[dict[str, Any]], reported: dict[str, Any]) -> SideWork:
    models = (tool.get("model") for tool in response.get("tools") or () if tool.get("type") == "image_generation")
    billing, usage = Billing(), read_usage(reported)
    bill_usage(billing, reported)
    if not usage.output_tokens:
        usage = Usage(0, sum(_IMAGE_TOKENS.get(str(image.get("quality")), _IMAGE_TOKENS["high"]) for image in images))
    billing.units.setdefault("output_image_tokens", usage.output_tokens or 0)
    return SideWork(str(next(models, None) or DEFAULT_IMAGE_MODEL), usage, billing, is_in_usage=False)
