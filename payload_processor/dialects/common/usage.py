"""Token counts as OpenAI's APIs, and the servers that imitate them, report them."""

from typing import Any

from payload_processor.api.content.billing import Billing
from payload_processor.api.content.events import Usage
from payload_processor.decoding.normaliser import token_count

_PLAIN = frozenset({"prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens"})
_OTHER_INPUTS = ("image_tokens", "video_tokens", "connector_tokens", "tool_use_prompt_tokens")


def read_usage(usage: dict[str, Any]) -> Usage:
    """Reads `usage` under the names of either chat completions or Responses.

    The total decides. Details overlap in every way, so they only say on which side the rest of a total belongs.
    """
    read = token_count(usage.get("prompt_tokens", usage.get("input_tokens")))
    written = token_count(usage.get("completion_tokens", usage.get("output_tokens")))
    total = token_count(usage.get("total_tokens"))
    if total and read is None:  # rerankers give the total alone
        read = total - (written or 0) if total >= (written or 0) else None
    if usage.keys() <= _PLAIN:
        return Usage(read, _with_the_rest(written, read, total))
    inputs = _first(usage, "prompt_tokens_details", "input_tokens_details", "prompt_token_details") or {}
    outputs = _first(usage, "completion_tokens_details", "output_tokens_details") or {}
    cached = _count(inputs, "cached_tokens")
    if not cached:  # the names of DeepSeek, Moonshot, Mistral, and of proxies for Claude
        others = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens")
        cached = _either(_count(usage, *others), cached)
    stored = _count(inputs, "cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
    stored = _either(stored, _count(usage, "cache_creation_input_tokens"))
    reasoning = _either(_count(outputs, "reasoning_tokens"), _count(usage, "reasoning_tokens"))
    audio, counted = _count(inputs, "audio_tokens") or 0, written
    if read is not None and total and written is not None:
        if (unexplained := total - read - written) > 0:
            details = (audio, (cached or 0) + (stored or 0))
            read += _input_in_the_total(usage, inputs, details, unexplained, reasoning or 0)
    elif read is not None and not total and max(audio, cached or 0, stored or 0) > read:
        read += max(audio, (cached or 0) + (stored or 0))  # too large to be a part of it; audio may be cached too
    written = _with_the_rest(written, read, total)
    # Perplexity bills its reasoning and the sources that it reads on top of the total.
    is_on_top = "reasoning_tokens" in usage and ("citation_tokens" in usage or "num_search_queries" in usage)
    if reasoning and written == counted and (is_on_top or (not total and reasoning > (written or 0))):
        written = (written or 0) + reasoning
    if cited := _count(usage, "citation_tokens"):
        read = (read or 0) + cited
    cached = _at_most(cached, read)
    stored = _at_most(stored, None if read is None else read - (cached or 0))
    return Usage(read, written, cached, stored, _at_most(reasoning, written))


def bill_usage(billing: Billing, usage: dict[str, Any]) -> None:
    """Notes what `usage` has beyond its token counts."""
    if usage.keys() <= _PLAIN:
        return
    inputs = _first(usage, "prompt_tokens_details", "input_tokens_details", "input_token_details") or {}
    outputs = _first(usage, "completion_tokens_details", "output_tokens_details") or {}
    billing.count("input_audio_tokens", inputs.get("audio_tokens"))
    billing.count("input_image_tokens", inputs.get("image_tokens"))
    billing.count("output_audio_tokens", outputs.get("audio_tokens"))
    billing.count("output_image_tokens", outputs.get("image_tokens"))
    billing.count("audio_seconds", _first(usage, "seconds", "prompt_audio_seconds"))
    billing.count("web_searches", usage.get("num_search_queries"))  # Perplexity
    if isinstance(tools := _first(usage, "server_tool_use", "server_tool_use_details"), dict):  # OpenRouter
        billing.count("web_searches", tools.get("web_search_requests"))
    if isinstance(writes := usage.get("cache_creation") or inputs.get("cache_creation_token_details"), dict):
        billing.count("cache_write_1h_tokens", writes.get("ephemeral_1h_input_tokens"))  # proxies for Claude
    if ticks := token_count(usage.get("cost_in_usd_ticks")):  # xAI
        billing.count("reported_dollars", ticks / 1e10)
    elif isinstance(cost := usage.get("cost"), dict):  # Perplexity
        billing.count("reported_dollars", cost.get("total_cost"))
    elif not usage.get("is_byok"):  # with the customer's own key, OpenRouter reports only its fee
        billing.count("reported_dollars", cost)


def _at_most(detail: int | None, whole: int | None) -> int | None:
    return detail if detail is None or whole is None else min(detail, whole)


def usage_elsewhere(chunk: dict[str, Any]) -> Usage | None:
    """The counts in a last chunk that has none in `usage`: Groq's, Moonshot's, or llama.cpp's."""
    for holder in (chunk.get("x_groq"), *(chunk.get("choices") or ())):
        if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
            return read_usage(usage)
    timings = chunk.get("timings")
    if isinstance(timings, dict) and (fresh := _count(timings, "prompt_n")) is not None:
        cached = _count(timings, "cache_n")
        return Usage(fresh + (cached or 0), _count(timings, "predicted_n"), cached)
    return None


def _with_the_rest(written: int | None, read: int | None, total: int | None) -> int | None:
    """Some servers count reasoning in the total alone."""
    return total - read if total and read is not None and total - read > (written or 0) else written


def _input_in_the_total(
    usage: dict[str, Any], inputs: dict[str, Any], details: tuple[int, int], unexplained: int, reasoning: int
) -> int:
    """The kinds of input that a server names are part of its input count, unless the total shows otherwise."""
    if unexplained == reasoning:
        return 0
    others = [_count(inputs, name) or _count(usage, name) or 0 for name in _OTHER_INPUTS]
    for count in (*details, sum(details), *others, sum(others), details[0] + sum(others), sum(details) + sum(others)):
        if count and unexplained in (count, count + reasoning):
            return count
    return unexplained if usage.get("prompt_audio_seconds") else 0  # Mistral may give audio by its length alone


def _first(fields: dict[str, Any], *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


def _count(fields: dict[str, Any], *names: str) -> int | None:
    return token_count(_first(fields, *names))


def _either(first: int | None, second: int | None) -> int | None:
    return second if first is None else first
