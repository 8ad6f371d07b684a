"""OpenAI's custom tools, which take raw text, as the functions of one string that every backend takes."""

from payload_plugins.translate.formats.fields import Fields
from payload_plugins.translate.neutral import Json

_RAW_INPUT = "The tool's whole input as raw text, with no JSON or Markdown around it."


def custom_schema(grammar: Fields) -> Json:
    """No other API can enforce a grammar, so the model is shown it."""
    description = _RAW_INPUT
    if definition := grammar.text("definition"):
        description += f" It must match this {grammar.text('syntax') or 'lark'} grammar:\n{definition}"
    return {
        "type": "object",
        "properties": {"input": {"type": "string", "description": description}},
        "required": ["input"],
    }


def custom_arguments(call: Fields) -> Json:
    return {"input": call.text("input") or ""}
