"""The attempts that the processor makes itself, and the winner's way through the chain."""

import asyncio
from contextlib import closing, suppress
from time import perf_counter

from payload_processor.api.attempts import FallbackRoute, from_backend
from payload_processor.api.errors import Fault, Reject
from payload_processor.api.messages.headers import Headers
from payload_processor.api.network.http import Incoming
from payload_processor.decoding.errors import Phase, StreamError, Violation
from payload_processor.extproc.attempts.replacement_writer import ReplacementWriter
from payload_processor.pipeline.exchange.exchange import Exchange
from payload_processor.pipeline.reply.attempt_judge import AttemptJudge, Verdict
from payload_processor.pipeline.reply.response_flow import COMPLETED, ResponseFlow
from payload_processor.pipeline.reply.response_form import open_response

# After the end marker, reading on to the end of the body lets the connection be used again.
_LINGER_SECONDS = 0.25


async def deliver_another(exchange: Exchange, route: FallbackRoute, writer: ReplacementWriter) -> None:
    """Raises `Reject` or `Answer` when the client should get that instead."""
    while await route.advance():
        exchange.request.let_go(was_copied=route.body is not None)  # encoding has parsed it again
        if winner := await _attempt(exchange, route):
            incoming, first_bytes, ended = winner
            with closing(incoming):
                flow = await _open(exchange, writer, incoming.headers)
                await _relay(flow, writer, incoming, first_bytes, ended)
            return
    failure = route.give_up()
    body = failure.raw
    del failure.headers["content-encoding"]
    flow = await _open(exchange, writer, failure.headers)
    await writer.finish(flow, await flow.feed(body, True))


async def _attempt(exchange: Exchange, route: FallbackRoute) -> tuple[Incoming, bytes, bool] | None:
    """If it wins: the reply, what has been read of its body, and whether that is all of it."""
    incoming, judge = None, None
    for name in exchange.pipeline.private_headers:  # as Envoy's routes would
        del route.headers[name]
    await exchange.pipeline.http_ready()  # in none of the backend's time
    try:
        async with asyncio.timeout(route.seconds_left()):
            incoming = await route.send()
            if exchange.dialect.mcp_server:  # no other could take its place, and its first bytes may never come
                winner, incoming = incoming, None
                return winner, b"", False
            judge = AttemptJudge(exchange, route, incoming.headers, from_backend)
            while (verdict := judge.feed(data := await incoming.read(), not data)) is Verdict.OPEN:
                pass
        if verdict is Verdict.WON:
            winner, incoming = incoming, None
            return winner, judge.take_bytes(), not data
    except TimeoutError:
        route.fail(Reject(504, "it gave no content within the group's timeout"), "timeout")
    except ConnectionError as error:
        if judge is None:
            route.fail(Reject(503, str(error)), "unreachable")
        else:
            judge.lose(_dropped(exchange))
    finally:
        if judge is not None:
            judge.take_bytes()
        if incoming is not None:
            incoming.close()
    return None


async def _open(exchange: Exchange, writer: ReplacementWriter, headers: Headers) -> ResponseFlow:
    assert exchange.chain is not None
    exchange.first_chunk_at = perf_counter()
    exchange.hooks.renew_deadline()
    flow = open_response(exchange, exchange.chain, writer.replace_headers(headers), from_backend, has_body=True)
    await flow.start(can_hold=True)
    return flow


async def _relay(flow: ResponseFlow, writer: ReplacementWriter, incoming: Incoming, data: bytes, ended: bool) -> None:
    exchange, received = flow.exchange, 0
    limit = exchange.runtime.limits.max_pushed_bytes
    while True:
        exchange.hooks.renew_deadline()
        received += len(data)
        # Envoy takes whatever we push and keeps it for a slow client, with no sign to us.
        if max(received, writer.size) > limit:
            message = f"The backend's reply is larger than --max-pushed-bytes ({limit})."
            output = await flow.break_off(Fault(502, message, code="response_too_large"))
        else:
            output = await flow.feed(data, ended)
        if flow.finished:
            break
        await writer.write(flow, output)
        try:
            data = await incoming.read()
        except ConnectionError:
            exchange.hooks.renew_deadline()
            output = await flow.break_off(_dropped(exchange))
            break
        ended = not data
    if flow.progress is COMPLETED and not ended:
        await writer.write(flow, output)
        output = b""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await incoming.read()
    await writer.finish(flow, output)


def _dropped(exchange: Exchange) -> StreamError:
    message = f'The backend "{exchange.state.backend}" dropped the connection before its reply was complete.'
    return StreamError(Violation.ENDED_BEFORE_COMPLETION, Phase.FRAMING, message)
