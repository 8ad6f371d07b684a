"""What a request can ask for that raises its bill: a dearer way of serving, and tools that the vendor runs."""

from collections.abc import Iterator
from typing import Any

from payload_plugins.prices.price import Price
from payload_processor import InferenceRequest, Reject
from payload_processor.internal import skim

Options = tuple[tuple[str, str], ...]

# For each client API, its fields that choose a price, with the list's name for each.
_FIELDS = {
    "openai": (("service_tier", "service_tier"),),
    "anthropic": (("speed", "speed"), ("inference_geo", "inference_geo")),
    "google": (("serviceTier", "service_tier"), ("service_tier", "service_tier")),
}
_API_OF_VENDOR = {"openai": "openai", "azure": "openai", "x-ai": "openai", "anthropic": "anthropic", "google": "google"}
# By the start of a tool's type, or by its key in Gemini's API, where running code costs only tokens.
_FEE_OF_TOOL = {
    "web_search": ("web_searches", "perWebSearch"),
    "file_search": ("storage_searches", "perFileSearch"),
    "code_interpreter": ("code_runs", "perCodeRun"),
    "code_execution": ("code_runs", "perCodeRun"),
}
_GEMINI_SEARCH = frozenset({"googleSearch", "google_search", "googleSearchRetrieval", "google_search_retrieval"})
_MODEL_OF_TOOL = {"image_generation": "gpt-image-1", "advisor": ""}  # the default, for a tool that names none


def asked_options(request: InferenceRequest) -> Options:
    """Each name starts with the client's API, since no other vendor is sent it."""
    api = request.dialect.vendor
    found: Options = ()
    try:
        for field, option in _FIELDS.get(api, ()):
            if type(value := request.setting(field)) is str:
                found += ((f"{api} {option}", value.lower()),)
    except Reject:
        return ()
    return found


def honoured(asked: Options, vendor: str | None) -> Iterator[tuple[str, str]]:
    for name, value in asked:
        api, _, option = name.partition(" ")
        if api == _API_OF_VENDOR.get(vendor or ""):
            yield option, value


def unpriced_extra(request: InferenceRequest, price: Price) -> str | None:
    """What the vendor would bill this request for, and `price` has no rate for."""
    if price.lacks_option:
        return f'"{price.lacks_option}", which is not on the price list for this model'
    if request.dialect.billed_by and not price.is_free:
        asked = request.asked_units()
        if price.rates.keys().isdisjoint({"input_tokens", "requests", *asked.units}):
            return f"{request.dialect.billed_by}, which the price of this model has no rate for"
    tools = skim(request).get("tools")
    if type(tools) is not list or _API_OF_VENDOR.get(price.vendor) != request.dialect.vendor:
        return None
    return next(filter(None, (_unpriced_tool(tool, price) for tool in tools if type(tool) is dict)), None)


def _unpriced_tool(tool: dict[str, Any], price: Price) -> str | None:
    kind = tool.get("type")
    if kind == "function":
        return None
    if type(kind) is not str:
        if _GEMINI_SEARCH.isdisjoint(tool):
            return None
        kind = "web_search"
    for start, (unit, parameter) in _FEE_OF_TOOL.items():
        if kind.startswith(start) and unit not in price.rates:
            return f'the tool "{kind[:64]}", until the price of its model has {parameter}'
    for start, default in _MODEL_OF_TOOL.items():
        if kind.startswith(start) and not price.of_other_model(model := str(tool.get("model") or default)[:200]):
            return f'the tool "{kind[:64]}", whose model "{model}" has no price'
    return None
