"""The public plugin API. Whatever is not listed here, or by `streaming` and `testing`, is internal."""

from payload_processor.api.attempts import Attempt
from payload_processor.api.content.dialect import Dialect, Text
from payload_processor.api.content.events import (
    Completed,
    Delta,
    Event,
    Failed,
    Opaque,
    PartEnded,
    ReasoningDelta,
    Signature,
    Started,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from payload_processor.api.context import PluginContext
from payload_processor.api.contracts.recall import Lookup, RecordedReply, ReplyCache
from payload_processor.api.contracts.translation import Decoding, SideReply, Translation, Upstream
from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.errors import Answer, Reject
from payload_processor.api.hooks import (
    FinishObserver,
    McpMessageProcessor,
    PostProcessor,
    PreProcessor,
    ProfilePicker,
    RequestHeadersProcessor,
    RequestProcessor,
    ResponseChunkProcessor,
    ResponseEventProcessor,
    ResponseHeadersProcessor,
    ResponseProcessor,
)
from payload_processor.api.messages.headers import Headers
from payload_processor.api.messages.mcp import McpCall
from payload_processor.api.messages.mcp_message import McpMessage
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.api.messages.response import InferenceResponse
from payload_processor.api.network.http import HttpCall, HttpClient, HttpReply
from payload_processor.api.parameters import Duration, HeaderName, Parameters, Size
from payload_processor.api.resources.files import ExistingFile, WatchedFile
from payload_processor.api.resources.secrets import Secret, scrub
from payload_processor.api.state import CycleState, Member, Outcome, Profile

__all__ = [
    "Answer",
    "Attempt",
    "Completed",
    "CycleState",
    "Decoding",
    "Delta",
    "Dialect",
    "Duration",
    "Event",
    "ExistingFile",
    "Failed",
    "FinishObserver",
    "HeaderName",
    "Headers",
    "HttpCall",
    "HttpClient",
    "HttpReply",
    "InferenceRequest",
    "InferenceResponse",
    "Lookup",
    "McpCall",
    "McpMessage",
    "McpMessageProcessor",
    "Member",
    "Opaque",
    "Outcome",
    "Parameters",
    "PartEnded",
    "PluginContext",
    "PostProcessor",
    "PreProcessor",
    "Profile",
    "ProfilePicker",
    "ReasoningDelta",
    "RecordedReply",
    "Reject",
    "ReplyCache",
    "RequestHeadersProcessor",
    "RequestProcessor",
    "ResponseChunkProcessor",
    "ResponseEventProcessor",
    "ResponseHeadersProcessor",
    "ResponseProcessor",
    "Secret",
    "SideReply",
    "Signature",
    "Size",
    "Started",
    "Text",
    "TextDelta",
    "ToolCallDelta",
    "Translation",
    "Upstream",
    "Usage",
    "WatchedFile",
    "dump_json",
    "load_json",
    "scrub",
]
