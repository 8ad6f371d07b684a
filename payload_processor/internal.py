"""What the built-in plugins need beyond the public API. Any release may change or remove these names."""

from payload_processor.api.attempts import NO_BACKEND, FallbackRoute, Origin, Route
from payload_processor.api.conditions import Conditions, as_recorded, known_caller
from payload_processor.api.content.events import PartKey
from payload_processor.api.contracts.following import Follow, PartFollower, SteadyGuard, keep_text
from payload_processor.api.contracts.pinning import PinReport, PinsServers
from payload_processor.api.contracts.spending import DailyTotal, Spending, Standing
from payload_processor.api.contracts.translation import BACKEND_HEADER, MappedFrames, Skim
from payload_processor.api.encoding.aws_frames import CRC_BYTES, PRELUDE
from payload_processor.api.encoding.jsoncodec import repeats_a_key
from payload_processor.api.encoding.runs import Run, SavedRun, compact_turns, unfold
from payload_processor.api.errors import Fault
from payload_processor.api.messages.credentials import (
    CREDENTIAL_HEADERS,
    KEY_HEADERS,
    KEY_PARAMETERS,
    parameter_name,
    split_keys,
)
from payload_processor.api.messages.headers import assigned_headers, put_header
from payload_processor.api.messages.message import folded_field, is_untouched, look_for_edits, notes_on, peek, skim
from payload_processor.api.messages.response import loaded
from payload_processor.api.network.authorities import combined_authorities_file
from payload_processor.api.network.envoy_gaps import EnvoyGaps
from payload_processor.api.network.http import HttpCall, Incoming, ReplyTooLarge
from payload_processor.api.network.waits import DEFAULT_WAIT_SECONDS
from payload_processor.api.resources.files import FileChanges, config_path, file_text, looks
from payload_processor.api.suggestions import suggest_or_list
from payload_processor.config.context import recollection_of
from payload_processor.decoding.delta_frame import DeltaFrame, Mould
from payload_processor.decoding.stencil import Stencil
from payload_processor.dialects.common.arguments import Arguments
from payload_processor.dialects.common.attachments import attachment_at
from payload_processor.dialects.common.base import WireDialect
from payload_processor.dialects.common.carried import unpack_reasoning
from payload_processor.dialects.common.offered_tools import tool_name
from payload_processor.dialects.endpoints import ENDPOINTS, plain_path
from payload_processor.dialects.gemini.array_stream import ArrayForm, JsonArrayDecoder
from payload_processor.dialects.gemini.errors import explained
from payload_processor.dialects.gemini.normaliser import Candidate, GeminiNormaliser
from payload_processor.dialects.gemini.paths import is_from_google_client
from payload_processor.dialects.gemini.shapes import FAILURES as GEMINI_FAILURES
from payload_processor.dialects.gemini.shapes import read_logprobs
from payload_processor.dialects.gemini.spelling import SETTINGS as GEMINI_SETTINGS
from payload_processor.dialects.gemini.spelling import both_spellings, camel_case, field_of, key_of, listed
from payload_processor.dialects.guarded.fields import guarded_texts
from payload_processor.dialects.guarded.signed import Signatures
from payload_processor.dialects.mcp.dialect import Mcp
from payload_processor.dialects.responses.custom_input import CustomInput
from payload_processor.dialects.responses.offered_tools import UnreadCall, may_offer_tools
from payload_processor.dialects.responses.removed_calls import RemovedCall, add_outputs
from payload_processor.dialects.responses.shapes import is_gateway_item_id
from payload_processor.dialects.responses.writer import ResponsesWriter
from payload_processor.pipeline.capacity.recollection import Recollection
from payload_processor.pipeline.chain.plugin import is_built_in_class
from payload_processor.pipeline.history.division import History, divide, history_of, is_new, is_worth_recognising

__all__ = [
    "BACKEND_HEADER",
    "CRC_BYTES",
    "CREDENTIAL_HEADERS",
    "DEFAULT_WAIT_SECONDS",
    "ENDPOINTS",
    "GEMINI_FAILURES",
    "GEMINI_SETTINGS",
    "KEY_HEADERS",
    "KEY_PARAMETERS",
    "NO_BACKEND",
    "PRELUDE",
    "Arguments",
    "ArrayForm",
    "Candidate",
    "Conditions",
    "CustomInput",
    "DailyTotal",
    "DeltaFrame",
    "EnvoyGaps",
    "FallbackRoute",
    "Fault",
    "FileChanges",
    "Follow",
    "GeminiNormaliser",
    "History",
    "HttpCall",
    "Incoming",
    "JsonArrayDecoder",
    "MappedFrames",
    "Mcp",
    "Mould",
    "Origin",
    "PartFollower",
    "PartKey",
    "PinReport",
    "PinsServers",
    "Recollection",
    "RemovedCall",
    "ReplyTooLarge",
    "ResponsesWriter",
    "Route",
    "Run",
    "SavedRun",
    "Signatures",
    "Skim",
    "Spending",
    "Standing",
    "SteadyGuard",
    "Stencil",
    "UnreadCall",
    "WireDialect",
    "add_outputs",
    "as_recorded",
    "assigned_headers",
    "attachment_at",
    "both_spellings",
    "camel_case",
    "combined_authorities_file",
    "compact_turns",
    "config_path",
    "divide",
    "explained",
    "field_of",
    "file_text",
    "folded_field",
    "guarded_texts",
    "history_of",
    "is_built_in_class",
    "is_from_google_client",
    "is_gateway_item_id",
    "is_new",
    "is_untouched",
    "is_worth_recognising",
    "keep_text",
    "key_of",
    "known_caller",
    "listed",
    "loaded",
    "look_for_edits",
    "looks",
    "may_offer_tools",
    "notes_on",
    "parameter_name",
    "peek",
    "plain_path",
    "put_header",
    "read_logprobs",
    "recollection_of",
    "repeats_a_key",
    "skim",
    "split_keys",
    "suggest_or_list",
    "tool_name",
    "unfold",
    "unpack_reasoning",
]
