"""Recognising that a prompt does not fit the model's context, which clients recover from by shortening it."""

import re

from payload_processor import Reject

OVERFLOW_CODE = "context_length_exceeded"  # what OpenAI's clients look for
_NAMES = (OVERFLOW_CODE, "exceed_context_size_error", "model_context_window_exceeded")
_WORDINGS = re.compile(
    "|".join(
        (
            r"prompt (?:is )?too long",  # Anthropic, Ollama
            r"input length and `max_tokens` exceed context limit",  # Anthropic
            r"input is too long|input tokens exceed|too many input tokens",  # Bedrock
            r"exceeds the maximum number of tokens|input token count is",  # Gemini, Vertex
            r"maximum (?:context|prompt|model) length",  # OpenAI, vLLM, Mistral, OpenRouter, xAI
            r"exceeds? (?:the )?(?:available |model's )?context (?:window|size|length)",  # OpenAI, llama.cpp, Ollama
            r"longer than the model's context length",  # SGLang, Together
            r"reduce the length of the messages",  # Groq, Cerebras
            r"^too many tokens(?!,| per)",  # Cohere. Bedrock's rate limit begins with the same words.
            r"`inputs` (?:tokens \+ `max_new_tokens` must be <=|must have less than \d+ tokens)",  # TGI
        )
    ),
    re.IGNORECASE,
)
_MAY_BE_OVERFLOW = (400, 413, 422, 500, 502)  # llama.cpp and Ollama answer 500, and an error in a stream has 502


def is_overflow(error: Reject) -> bool:
    """Whether a backend's error, as `Provider.error` or a normaliser gives it, is about the prompt's length."""
    if error.code in _NAMES or error.type in _NAMES:
        return True
    return error.status in _MAY_BE_OVERFLOW and _WORDINGS.search(error.message) is not None
