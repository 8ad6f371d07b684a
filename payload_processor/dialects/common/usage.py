"""Token counts as OpenAI's APIs, and the servers that imitate them, report them."""

from typing import Any

from payload_processor.api.events import Usage
from payload_processor.decoding.normaliser import token_count


def read_usage(usage: dict[str, Any]) -> Usage:
    """Reads `usage` under the names of either chat completions or Responses."""
    inputs = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
    outputs = usage.get("completion_tokens_details") or usage.get("output_tokens_details") or {}
    read = token_count(usage.get("prompt_tokens", usage.get("input_tokens")))
    written = token_count(usage.get("completion_tokens", usage.get("output_tokens")))
    if total := token_count(usage.get("total_tokens")):
        if read is None and written is None:  # as rerankers report it
            read = total
        elif read is not None and written is not None:  # some count reasoning in the total alone
            written = max(written, total - read)
    return Usage(
        read,
        written,
        token_count(inputs.get("cached_tokens")),
        token_count(inputs.get("cache_write_tokens")),
        token_count(outputs.get("reasoning_tokens")),
    )
