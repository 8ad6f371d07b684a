"""The demo's stand-in for a model server. It repeats what it was told, so that what it was sent shows."""

import asyncio
import json
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from aiohttp import web

TOKEN_SECONDS = 0.03


@dataclass(frozen=True)
class Seen:
    path: str
    headers: dict[str, str]
    body: dict[str, Any]
    replied: list[str] = field(default_factory=list)  # the events if it streamed, or its refusal


@dataclass
class StandIn:
    url: str = ""
    seen: list[Seen] = field(default_factory=list)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
            prompt = body.get("inputs") or body.get("prompt") or body["messages"][-1]["content"]
        except (ValueError, AttributeError, LookupError, TypeError):
            return web.json_response({"error": {"message": "The stand-in needs messages or inputs."}}, status=400)
        seen = Seen(request.path, {name.lower(): value for name, value in request.headers.items()}, body)
        self.seen[:] = [*self.seen[-1:], seen]  # a scene makes at most two requests
        if request.path.startswith("/busy/"):
            seen.replied.append('503 {"error": {"message": "Overloaded."}}')
            return web.json_response({"error": {"message": "Overloaded."}}, status=503)
        tokens = re.findall(r"\s*\S{1,9}", f"You said: {prompt}")
        if "inputs" in body:
            frames = _tgi_frames(tokens)
            return await _stream(request, frames, seen) if body.get("stream") else web.json_response(frames[-1:])
        envelope = {"id": "chatcmpl-demo", "created": 0, "model": body.get("model")}
        if not body.get("stream"):
            message = {"role": "assistant", "content": "".join(tokens)}
            choice = {"index": 0, "message": message, "finish_reason": "stop"}
            return web.json_response({**envelope, "object": "chat.completion", "choices": [choice]})
        choices: list[dict[str, Any]] = [{"delta": {"role": "assistant"}}]
        choices += [{"delta": {"content": token}} for token in tokens]
        choices += [{"delta": {}, "finish_reason": "stop"}]
        chunks = [{**envelope, "object": "chat.completion.chunk", "choices": [{"index": 0, **c}]} for c in choices]
        return await _stream(request, [*chunks, "[DONE]"], seen)


def _tgi_frames(tokens: list[str]) -> list[dict[str, Any]]:
    """Text Generation Inference's native stream, which has no end marker."""
    frames: list[dict[str, Any]] = [
        {"token": {"text": token, "special": False}, "generated_text": None} for token in tokens
    ]
    details = {"finish_reason": "eos_token", "generated_tokens": len(tokens) + 1}
    end = {"token": {"text": "</s>", "special": True}, "generated_text": "".join(tokens), "details": details}
    return [*frames, end]


async def _stream(request: web.Request, frames: Iterable[Any], seen: Seen) -> web.StreamResponse:
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for frame in frames:
        seen.replied.append(f"data: {frame if isinstance(frame, str) else json.dumps(frame)}")
        await response.write(f"{seen.replied[-1]}\n\n".encode())
        await asyncio.sleep(TOKEN_SECONDS)
    return response


@asynccontextmanager
async def stand_in_backend() -> AsyncIterator[StandIn]:
    backend, application = StandIn(), web.Application()
    application.router.add_route("*", "/{path:.*}", backend.handle)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        backend.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield backend
    finally:
        await runner.cleanup()
