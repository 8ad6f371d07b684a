"""The vendors' list prices in US dollars, from the data that ships with genai-prices. Nothing is fetched.

Importing this module loads that data. The package's own arithmetic takes 200 µs a call, so only its rates are used.
"""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from statistics import mode
from typing import Any, NamedTuple

from payload_plugins.common.destinations import Server
from payload_plugins.common.lean_imports import without
from payload_plugins.prices.price import REPORTED, Price, Rates

with without("httpx2", is_optional=False):  # for fetching newer prices
    from genai_prices.data import providers
    from genai_prices.data_units import unit_data
    from genai_prices.types import ModelInfo, Provider, TieredPrices

VENDORS: Mapping[str, Provider] = {provider.id: provider for provider in providers}
_UNITS = {unit.get("price_key", name): (name, unit["per"]) for name, unit in unit_data.items()}
_SAME_UNIT = {"input_audio_seconds": "audio_seconds"}
# Nobody else runs these APIs, so any address is a private endpoint or a proxy of the vendor's.
_CLOUDS = {"azure": "azure", "bedrock": "aws", "gemini": "google", "vertex": "google"}
_OWN_APIS = ("cohere", "mistral")
_HOSTS_OWN_SERVERS = ("modal",)  # its addresses are also those of its customers' own model servers
# Models whose weights are not published. Whoever serves one pays its maker.
_MAKERS = {
    "anthropic": re.compile(r"claude"),
    "google": re.compile(r"gemini"),
    "openai": re.compile(
        r"^(?:ft:)?(?:gpt-(?!oss|[12j]|neo)|chatgpt-|o[1-9]|text-embedding-|omni-moderation|codex-|dall-e|tts-1|whisper-1$)"
    ),
    "x-ai": re.compile(r"^grok-(?![12]$)"),
}
_HF_ROUTER = "https://router.huggingface.co"
_DEARER = {("service_tier", "priority"), ("service_tier", "fast"), ("service_tier", "ultrafast"), ("speed", "fast")}
_US_ONLY_FACTOR = 1.1  # Anthropic's surcharge for `inference_geo: us`, which the list lacks
_REPORT_THEIR_COST = ("openrouter", "perplexity", "x-ai")
_TOOL_FEES = ("web_searches_kcount", "storage_searches_kcount")
_ALWAYS_SEARCHES = re.compile(r"gpt-.*-search-")  # and its replies do not say so


class Listing(NamedTuple):
    vendor: str
    model: ModelInfo

    def price(self, options: Mapping[str, str], when: datetime) -> Price:
        own = vars(self.model.get_prices(when, options))
        listed = {key: rate for key, rate in own.items() if key in _UNITS and rate is not None}
        if "output_mtok" in listed:
            listed = _usual_fees(self.vendor, when) | listed
        if _ALWAYS_SEARCHES.match(self.model.id) and "web_searches_kcount" in listed:
            listed["requests_kcount"] = listed["web_searches_kcount"]
        tiers = (tier for rate in listed.values() if isinstance(rate, TieredPrices) for tier in rate.tiers)
        starts = sorted({tier.start for tier in tiers})
        factor = _US_ONLY_FACTOR if options.get("inference_geo") == "us" else 1

        def rates_past(tokens: int) -> Rates:
            rates = {REPORTED: 1.0} if listed and self.vendor in _REPORT_THEIR_COST else {}
            for key, rate in listed.items():
                if isinstance(rate, TieredPrices):
                    rate = next((tier.price for tier in reversed(rate.tiers) if tier.start <= tokens), rate.base)
                unit, per = _UNITS[key]
                rates[_SAME_UNIT.get(unit, unit)] = float(rate / per) * (factor if unit.endswith("_tokens") else 1)
            return rates

        return Price(
            rates_past(-1) or {"input_tokens": 0, "output_tokens": 0},
            f"{self.vendor}'s list price for {self.model.id}",
            tuple((start, rates_past(start)) for start in starts),
            self.vendor,
            next((f"{name}: {value}" for name, value in options.items() if self._lacks(name, value)), ""),
            scale=1,
        )

    def _lacks(self, option: str, value: str) -> bool:
        is_listed = any(variant.when.get(option) == value for variant in self.model.price_variants or ())
        return (option, value) in _DEARER and not is_listed


def _usual_fees(vendor: str, when: datetime) -> dict[str, Any]:
    """A vendor's tools cost much the same with all of its models, but the list has their fees for only some."""
    prices = [vars(model.get_prices(when)) for model in VENDORS["openai" if vendor == "azure" else vendor].models]
    listed = {key: [price[key] for price in prices if price.get(key)] for key in _TOOL_FEES}
    return {key: mode(rates) for key, rates in listed.items() if rates}


def vendor_of(server: Server, model: str) -> str | None:
    """Who bills for a model on this server. None if it is self-hosted, as far as the config shows."""
    if server.price_list:
        return server.price_list if server.price_list in VENDORS else None
    if server.provider in _CLOUDS:
        return _CLOUDS[server.provider]
    if server.url.startswith(_HF_ROUTER) and f"huggingface_{model.rpartition(':')[2]}" in VENDORS:
        return f"huggingface_{model.rpartition(':')[2]}"
    if vendor := _at_address(server.url):
        return vendor
    if not server.has_credentials or server.provider in ("ollama", "huggingface"):
        return None
    return server.provider if server.provider in _OWN_APIS else maker_of(model)


def maker_of(model: str) -> str | None:
    """Only for a name as its maker spells it: `org/claude-distilled` is somebody's own."""
    name = model.lower()
    return None if "/" in name else next((maker for maker, names in _MAKERS.items() if names.search(name)), None)


@lru_cache(maxsize=256)
def _at_address(url: str) -> str | None:
    others = (vendor for vendor in providers if vendor.id not in _HOSTS_OWN_SERVERS)
    return next((vendor.id for vendor in others if re.match(vendor.api_pattern, url + "/")), None)


def find(vendor: str | None, names: Iterable[str], when: datetime) -> Listing | None:
    """The first of a model's names that the vendor's list has a price for."""
    if vendor is None:
        return None
    for name in filter(None, names):
        if vendor == "google":
            name = name.rpartition("/")[2]  # models/NAME, publishers/google/models/NAME
        elif vendor.startswith("huggingface_"):
            name = name.rpartition(":")[0] or name
        model = VENDORS[vendor].find_model(name, all_providers=providers)
        # An entry without rates is a free model, or one whose price the list does not know.
        if model and (vars(model.get_prices(when)) or model.id.endswith(("free", "moderation"))):
            return Listing(vendor, model)
    return None
