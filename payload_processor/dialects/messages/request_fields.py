"""The fields that a Messages request can have."""

from payload_processor.dialects.common.keys import names

TOP_LEVEL = names("""
    model stream max_tokens messages system tools tool_choice temperature top_p top_k stop_sequences metadata thinking
    output_config output_format context_management container mcp_servers service_tier cache_control speed inference_geo
    n_predict
""")
SETTINGS = names("tool_choice thinking output_config output_format")
CONVERSATION = names("messages system tools")
CONTAINERS = names("content source citations format cache_control")
INNER = CONTAINERS | names("""
    type role text thinking signature data id name input tool_use_id is_error media_type url file_id title context
    cited_text description input_schema strict schema budget_tokens effort disable_parallel_tool_use
""")
