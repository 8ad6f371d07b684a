"""The fields that a Responses request can have."""

from payload_processor.dialects.common.keys import names

TOP_LEVEL = names("""
    model stream stream_options max_output_tokens max_tool_calls input instructions prompt tools tool_choice
    parallel_tool_calls text reasoning temperature top_p top_logprobs include background store metadata user
    previous_response_id conversation truncation service_tier prompt_cache_key prompt_cache_retention safety_identifier
    context_management
    n_predict previous_input_messages
""")
SETTINGS = names("stream_options tool_choice text reasoning prompt")
CONVERSATION = names("input instructions tools previous_input_messages")
CONTAINERS = names("content summary output action format tools")
INNER = CONTAINERS | names("""
    type role text refusal id call_id name namespace arguments input status encrypted_content image_url file_url file_id
    file_data filename detail description parameters strict schema variables version effort verbosity server_url
    server_label authorization headers
""")
