"""The neutral request as a Cohere chat body, whose messages and tools are close to OpenAI's."""

from payload_plugins.translate import ChatRequest, Json, openai_chat_body, untranslatable

_NOT_AS_OPENAI = (
    *("top_p", "stop", "seed", "frequency_penalty", "presence_penalty", "tool_choice", "strict_tools"),
    *("output", "reasoning", "logit_bias", "n", "user", "logprobs", "parallel_tool_calls"),
    *("message_names", "stream_options"),
)
_MAX_STOPS = 5
_MAX_K = 500


def chat_body(request: ChatRequest) -> Json:
    body = openai_chat_body(request, without=_NOT_AS_OPENAI) | _sampling(request)
    thinks_unasked = request.rules.thinks_by_default
    reasoning = request.take("reasoning")
    thinks = reasoning.enabled if reasoning else thinks_unasked
    body["messages"] = [written for one in body["messages"] if (written := _message(one, request, thinks=thinks))]
    if reasoning and reasoning.enabled:
        body["thinking"] = {"type": "enabled"}
        if reasoning.effort or reasoning.budget_tokens:
            # The limit covers the answer too, so a budget of our choosing leaves it half.
            room = max(request.max_tokens // 2, 1) if request.max_tokens else reasoning.budget
            body["thinking"]["token_budget"] = reasoning.budget_tokens or min(reasoning.budget, room)
    elif reasoning and (thinks_unasked or not request.disables_reasoning_routinely):
        body["thinking"] = {"type": "disabled"}
    if output := request.take("output"):
        body["response_format"] = {"type": "json_object"} | ({"json_schema": output.schema} if output.schema else {})
    if request.tools:
        _add_tool_choice(request, body)
    return body


def _sampling(request: ChatRequest) -> Json:
    fields: Json = {}
    if (top_p := request.take("top_p")) is not None:
        fields["p"] = min(max(top_p, 0.01), 0.99)
    if (top_k := request.take("top_k")) is not None:
        fields["k"] = min(max(top_k, 0), _MAX_K)
    for name, value in request.take_as("seed", "frequency_penalty", "presence_penalty").items():
        if value < 0:
            request.drop(name)
        else:
            fields[name] = value if name == "seed" else min(value, 1)
    if stops := request.take("stop"):
        fields["stop_sequences"] = stops[:_MAX_STOPS]
        if len(stops) > _MAX_STOPS:
            request.drop("stop")
    return fields


def _add_tool_choice(request: ChatRequest, body: Json) -> None:
    choice = request.take("tool_choice")
    if choice and choice.mode != "auto":
        body["tool_choice"] = "NONE" if choice.mode == "none" else "REQUIRED"
        if choice.mode == "tool":
            body["tools"] = [tool for tool in body["tools"] if tool["function"]["name"] == choice.name]
    # One switch serves all tools, and with it Cohere refuses a tool that has no required parameter.
    if all(tool.strict and tool.schema.get("required") for tool in request.tools):
        request.take("strict_tools")
        body["strict_tools"] = True


def _message(message: Json, request: ChatRequest, *, thinks: bool) -> Json | None:
    """Edits a message in OpenAI's form. None for an empty one, which Cohere refuses."""
    content = message.get("content", "")
    for part in content if isinstance(content, list) else ():
        if part["type"] not in ("text", "image_url"):
            raise untranslatable("audio content" if part["type"] == "input_audio" else "document content")
    thought = message.pop("reasoning_content", "")
    if "tool_calls" in message:
        # Text may not stand beside calls. It counts as thinking or as their plan, whichever the model writes.
        message.pop("content", None)
        for call in message["tool_calls"]:
            call["function"]["arguments"] = call["function"]["arguments"].strip() or "{}"
        if plan := "\n".join(filter(None, (thought, *(part.get("text") for part in _parts(content))))):
            message |= {"content": [{"type": "thinking", "thinking": plan}]} if thinks else {"tool_plan": plan}
        return message
    if thought and thinks and content:
        message["content"] = [{"type": "thinking", "thinking": thought}, *_parts(content)]
    elif thought:
        request.drop("past_reasoning")
    return message if content or message["role"] == "tool" else None


def _parts(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
