"""The fields that a chat or text completion request can have."""

from payload_processor.dialects.common.keys import names

_SHARED = names("""
    model stream stream_options max_tokens temperature top_p n stop seed user logit_bias logprobs frequency_penalty
    presence_penalty best_of echo response_format
    n_predict n_cmpl top_k min_p min_tokens ignore_eos repetition_penalty grammar json_schema structured_outputs
    prompt_logprobs return_token_ids
""")
COMPLETIONS = _SHARED | names("prompt suffix prompt_embeds")
CHAT = _SHARED | names("""
    messages tools tool_choice parallel_tool_calls functions function_call prediction max_completion_tokens
    top_logprobs modalities audio reasoning_effort verbosity store metadata service_tier web_search_options
    prompt_cache_key prompt_cache_retention safety_identifier
    reasoning documents chat_template chat_template_kwargs
""")
SETTINGS = names("stream_options response_format tool_choice function_call audio reasoning web_search_options")
CONVERSATION = names("messages prompt tools functions prediction")
CONTAINERS = names("""
    content tool_calls function function_call custom format grammar json_schema image_url video_url audio_url
    input_audio audio file allowed_tools tools
""")
INNER = CONTAINERS | names("""
    type role name text refusal id tool_call_id arguments input description parameters strict schema definition
    syntax url detail data file_data file_id filename reasoning reasoning_content include_usage effort max_tokens
    mode voice search_context_size
""")
