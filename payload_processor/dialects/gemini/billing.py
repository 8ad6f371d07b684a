"""What a Gemini reply says about its bill. The fields are those of google.genai.types."""

import re
from typing import Any

from payload_processor.api.content.billing import Billing

_DETAILS = {
    "promptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_TIER_OF_TRAFFIC = {"ON_DEMAND_PRIORITY": "priority", "ON_DEMAND_FLEX": "flex"}  # Vertex's words
# Billed once for a grounded prompt; later ones for each query (ai.google.dev/gemini-api/docs/google-search).
_BILLED_BY_PROMPT = re.compile(r"gemini-[12]\.")


def bill_reply(billing: Billing, body: dict[str, Any], model: str) -> None:
    """For a whole reply, or each chunk of a stream."""
    if counts := body.get("usageMetadata"):
        billing.served_at("service_tier", counts.get("serviceTier") or _TIER_OF_TRAFFIC.get(counts.get("trafficType")))
        for name, unit in _DETAILS.items():
            for detail in counts.get(name) or ():
                if (modality := detail.get("modality")) in ("AUDIO", "IMAGE", "VIDEO"):
                    billing.count(unit.format(modality.lower()), detail.get("tokenCount"))
    for candidate in body.get("candidates") or ():
        if queries := (candidate.get("groundingMetadata") or {}).get("webSearchQueries"):
            searches = len(set(filter(None, queries)))
            searches = min(searches, 1) if _BILLED_BY_PROMPT.search(model) else searches
            billing.count("web_searches", max(searches, billing.units.get("web_searches", 0)))
