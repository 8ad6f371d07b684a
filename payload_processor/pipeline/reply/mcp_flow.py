"""An MCP server's response, whose messages pass through hooks one by one. A stream is never buffered."""

import logging
import math
from time import monotonic
from typing import cast

from payload_processor.api.content.frames import Frame
from payload_processor.api.encoding.compression import is_compressed
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Answer, Fault, Reject
from payload_processor.api.messages.body import BodyInflater
from payload_processor.api.messages.mcp import McpRelay
from payload_processor.api.messages.mcp_message import McpMessage, McpMessageBody
from payload_processor.api.messages.response import EVENT_STREAM
from payload_processor.api.resources.secrets import scrub
from payload_processor.decoding.framing import BOM, SseDecoder
from payload_processor.dialects.mcp.envelope import envelope_problem
from payload_processor.dialects.mcp.refusals import error_message, withheld_result
from payload_processor.pipeline.calling.hook_caller import Pending
from payload_processor.pipeline.calling.served import ServedResponse
from payload_processor.pipeline.chain.chain import Chain
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.exchange.local_reply import scrubbed
from payload_processor.pipeline.reply.response_flow import CUT_SHORT, RELAYING, ResponseFlow

log = logging.getLogger(__name__)
_MAX_QUOTED_CHARS = 500
_OLD_CONFIG_SECONDS = 60  # for which a lasting stream may outlive its config


class ServedMessage(ServedResponse, McpMessage):
    __slots__ = ()

    def __init__(self, exchange: Exchange, response: ServedResponse, raw: bytes) -> None:
        self.dialect = response.dialect
        self.tracked_headers = self._headers = response.tracked_headers
        self.content = self._content = McpMessageBody(self._headers, self.dialect, raw, exchange.runtime.limits, None)


def open_mcp_flow(exchange: Exchange, chain: Chain, response: ServedResponse, *, has_body: bool) -> ResponseFlow:
    is_stream = has_body and response.ok and response.content_type == EVENT_STREAM
    return (_StreamOfMessages if is_stream else _OneMessage)(exchange, chain, response)


class _McpFlow(ResponseFlow):
    """`_id` is that of the request that waits for an answer here, or None."""

    def __init__(self, exchange: Exchange, chain: Chain, response: ServedResponse) -> None:
        super().__init__(exchange, chain, response)
        self._relay = relay = cast(McpRelay, exchange.translation)
        self._id, self._method = relay.id, relay.method
        self._inflater: BodyInflater | None = None
        if is_compressed(encoding := response.headers.get("content-encoding", "")):
            self._inflater = BodyInflater(response.content, encoding)
            del response.headers["content-encoding"]

    def _pieces_of(self, data: bytes, end: bool) -> list[bytes]:
        if self.tap:
            self.tap(data)
        return [data] if self._inflater is None else list(self._inflater.feed(data, end=end))

    def _read(self, raw: bytes) -> ServedMessage:
        message = ServedMessage(self.exchange, self.response, raw)
        if problem := envelope_problem(message.content.fields()):
            raise message.content.read_error(f"it is not a JSON-RPC message: {problem}")
        return message

    async def _run_hooks(self, message: ServedMessage, *, is_last: bool) -> Reject | None:
        """Gives the refusal, if there is one."""
        try:
            for step in self.chain.messages:
                if type(pending := self.exchange.hooks.start(step, (message,))) is Pending:
                    await pending
            if is_last:
                await self.run_post_hooks()
            message.content.edited_bytes()  # raises for an edit that is not JSON
        except Reject as refusal:
            return refusal
        except Answer:
            return Fault(500, "A plugin answered in place of one message; it must edit it.", code="internal_error")
        return None

    def _in_place_of(self, id: object, is_tools_result: bool, refusal: Reject) -> bytes:
        return dump_json((withheld_result if is_tools_result else error_message)(scrubbed(refusal), id))

    def _end(self, refusal: Reject | None) -> None:
        if refusal is None:
            self.complete()
        else:
            self.progress = CUT_SHORT
            self.exchange.fail(refusal, self.response.status)


class _OneMessage(_McpFlow):
    """A response that is not a stream: one message, nothing, or the error of a proxy on the way."""

    def __init__(self, exchange: Exchange, chain: Chain, response: ServedResponse) -> None:
        super().__init__(exchange, chain, response)
        self._received = bytearray()

    async def feed(self, data: bytes, end: bool) -> bytes:
        if self.finished:
            return b""
        response = self.response
        for piece in self._pieces_of(data, end):
            response.content.check_size(len(self._received) + len(piece))
            self.exchange.memory.hold(len(piece))
            self._received += piece
        if not end:
            return b""
        output, refusal = b"", None
        if message := self._message_in(bytes(self._received)):
            id, is_result = message.id, self._method == "tools/call" and "result" in message.body
            refusal = await self._run_hooks(message, is_last=True)
            output = message.raw if refusal is None else self._in_place_of(id, is_result, refusal)
        else:
            await self.run_post_hooks()
        if "content-length" in response.headers:
            response.headers["content-length"] = str(len(output))
        self.edits_body = False  # any more, so that length holds
        self._end(refusal)
        return output

    async def break_off(self, error: Reject) -> bytes:
        raise error

    def _message_in(self, raw: bytes) -> ServedMessage | None:
        response = self.response
        if not raw and (self._id is None or response.status == 202):
            return None
        if not response.ok:  # an error may quote the server's credential
            raw = scrub(raw.decode(errors="replace")).encode()
        try:
            return self._read(raw)
        except Reject:
            if response.ok and self._id is not None:
                raise
        if response.ok:  # such as the word Accepted, which no client reads and no guard could
            return None
        quoted = raw.decode().strip()[:_MAX_QUOTED_CHARS]
        text = f'The MCP server "{response.dialect.mcp_server}" failed with status {response.status}. {quoted}'
        response.headers["content-type"] = "application/json"
        return self._read(dump_json(error_message(Reject(502, text.strip()), self._id)))


class _StreamOfMessages(_McpFlow):
    """The stream of one request ends with its answer. That of a GET lasts, and may carry earlier requests' answers."""

    opens_at_once = True

    def __init__(self, exchange: Exchange, chain: Chain, response: ServedResponse) -> None:
        super().__init__(exchange, chain, response)
        self._decoder = SseDecoder(exchange.runtime.limits)
        self._is_resumable = False
        self._ends_at = math.inf
        self.lasts = self._id is None or self._method == "subscriptions/listen"
        self.follows_a_read_reply = self._relay.has_session

    async def feed(self, data: bytes, end: bool) -> bytes:
        if self.finished:
            return b""
        self.progress, output = RELAYING, bytearray()
        try:
            if self.lasts:
                self._relay.check_client()
            for piece in self._pieces_of(data, end):
                for frame in self._decoder.feed(piece):
                    output += await self._pass(frame)
                    if self.finished:
                        return bytes(output)
            if end:
                for frame in self._decoder.end(lambda _: False):
                    output += await self._pass(frame)
                await self._end_of_stream()
            elif self.lasts and data.endswith((b"\n\n", b"\r\n\r\n")) and self._has_outlived_its_config():
                self.complete(cut_short=True)  # clients open it again, and so come under the new one
        except Reject as error:
            output += await self.break_off(error)
        return bytes(output)

    def _has_outlived_its_config(self) -> bool:
        if self.exchange.pipeline is not self.exchange.runtime.pipeline:
            self._ends_at = min(self._ends_at, monotonic() + _OLD_CONFIG_SECONDS)
        return monotonic() >= self._ends_at

    async def break_off(self, error: Reject) -> bytes:
        self._end(error)
        return Frame.of(error_message(scrubbed(error), self._id), "message").raw

    async def _end_of_stream(self) -> None:
        if self.finished:
            return
        # A server may hang up on a client that it has told how to resume. Otherwise the client would wait for ever.
        if not (self.lasts or self._is_resumable):
            raise Fault(502, "The MCP server ended its stream without an answer.", code="invalid_response")
        await self.run_post_hooks()
        self.complete()

    async def _pass(self, frame: Frame) -> bytes:
        self._is_resumable = bool(frame.id)
        if not frame.payload or frame.payload.isspace():
            return frame.raw
        try:
            message = self._read(frame.payload)
        except Reject as error:
            if frame.event in (None, "message"):  # clients ignore other kinds, such as a keep-alive
                if self._id is not None:
                    raise
                log.warning("dropped an event of a lasting stream: %s", error.message)
            return b""
        id, is_answer = message.id, not message.method
        is_last = is_answer and self._id is not None and id == self._id
        is_result = "content" in message.result or (is_last and self._method == "tools/call" and bool(message.result))
        refusal = await self._run_hooks(message, is_last=is_last)
        if refusal is None:
            edited = message.content.edited_bytes()
        elif is_answer:
            edited = self._in_place_of(id, is_result, refusal)
        elif id is not None and self._id is not None:
            raise refusal  # the server would wait for ever for the answer to its question
        else:
            return b""
        if is_last:
            self._end(refusal)
        return frame.raw if edited is None else _with_payload(frame, edited)


def _with_payload(frame: Frame, payload: bytes) -> bytes:
    """The event with other data. Its id, its name and its advice on retrying stay."""
    kept = [line for line in frame.raw.removeprefix(BOM).splitlines() if line.startswith((b"id", b"event", b"retry"))]
    return b"\n".join([*kept, *(b"data: " + line for line in payload.splitlines()), b"\n"])
