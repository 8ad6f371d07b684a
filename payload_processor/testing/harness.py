"""A config, running on the real state machine with no Envoy and no network."""

import asyncio
import copy
import logging
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from payload_processor.api.conditions import Conditions
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.limits import DEFAULT_LIMITS, Limits
from payload_processor.config.document import Document
from payload_processor.config.loader import load_pipeline, read_config
from payload_processor.extproc.session import Processor
from payload_processor.pipeline.chain.runtime import Runtime
from payload_processor.testing.backends import Backends, Replies
from payload_processor.testing.case_format import Recorded
from payload_processor.testing.changes import Watcher
from payload_processor.testing.cuts import check_cuts
from payload_processor.testing.mcp import mcp_request
from payload_processor.testing.proxy import Proxy
from payload_processor.testing.replies import BackendReply, as_bytes
from payload_processor.testing.result import Result
from payload_processor.testing.scripted_network import HttpAnswers, NetworkScript


class Harness:
    """`config` is YAML text, a dict, or a file's Path. Use it in a `with`, or call `close`.

    A secret that is missing becomes `placeholder-for-NAME`. With `secrets`, by variable or file name, no real
    one is read. Plugins keep their state from one request to the next, as in a worker.
    `http` answers what they send with `context.http`, by URL, from their `start` on.
    """

    def __init__(
        self,
        config: str | dict[str, Any] | Path | Document,
        *,
        limits: Limits = DEFAULT_LIMITS,
        secrets: Mapping[str, str] | None = None,
        http: HttpAnswers | None = None,
    ) -> None:
        if isinstance(config, Document):
            document = config
        elif isinstance(config, Path):
            document = read_config(config)
        else:
            document = read_config(
                text=config if isinstance(config, str) else dump_json({"plugins": [], **config}).decode(), name="config"
            )
        if secrets is not None:
            document.secrets = secrets
        self._document = document
        self._last_reply = b""
        self._history: list[tuple[Any, Replies | None, dict[str, Any]]] = []
        self._runtime = Runtime(limits, offline=True)
        self._http = http or {}
        self._runtime.network = NetworkScript(self._http)
        self._runtime.pipeline = load_pipeline(document, self._runtime, placeholder_secrets=True)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._runner.run(self._runtime.pipeline.start())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._runner.run(self._runtime.pipeline.close())
        self._runner.close()

    def plugin(self, name: str) -> Any:
        """The instance that the config declares under this name."""
        return {plugin.name: plugin.instance for plugin in reversed(self._runtime.pipeline.plugins)}[name]

    @property
    def backend_names(self) -> list[str]:
        return [upstream.name for upstream in self._runtime.pipeline.upstreams]

    def metric(self, name: str, **labels: str) -> float:
        """The value of one Prometheus sample, or 0."""
        return self._runtime.registry.registry.get_sample_value(name, labels) or 0.0

    def send(
        self,
        body: Any = None,
        reply: Replies | None = None,
        *,
        path: str = "/v1/chat/completions",
        method: str | None = None,
        headers: Mapping[str, str] | Iterable[tuple[str, str]] = (),
        cuts: Iterable[int] = (),
        abort_after: int | None = None,
        side_reply: BackendReply | None = None,
        http: HttpAnswers | None = None,
        client: str | None = None,
        user: str | None = None,
        recorded: Recorded | None = None,
    ) -> Result:
        """Sends one request. The backend's bytes arrive cut at the offsets in `cuts`.

        With no `reply`, the client leaves once the request has gone upstream. With `abort_after`, it leaves after
        that many bytes of the reply. `side_reply` answers plugins' side calls, in the API that they call.
        For a group, `reply` may be a dict with a reply for each backend's name. `http` goes before the harness's own.
        `client` and `user` name a caller of `client-keys` in place of a key.
        """
        headers = list(headers.items() if isinstance(headers, Mapping) else headers)
        options = {"path": path, "method": method, "headers": headers, "abort_after": abort_after}
        options |= {"client": client, "user": user}
        self._history.append(
            (copy.deepcopy(body), reply, {**options, "side_reply": side_reply, "http": http, "recorded": recorded})
        )
        self._last_reply = b""
        raw = b"" if body is None else as_bytes(body)
        method = method or ("GET" if body is None else "POST")
        given = [(n.lower(), v) for n, v in headers]
        usual = {":method": method, ":path": path, ":authority": "gateway", "x-request-id": "test-request"}
        if raw:
            usual |= {"content-type": "application/json", "content-length": str(len(raw))}
        pairs = [*((name, value) for name, value in usual.items() if name not in dict(given)), *given]
        then, caller = recorded or Recorded(), (client, user, None) if client else None
        conditions = Conditions(then.seed, then.conditions, caller) if recorded or caller else None
        watcher = self._runtime.tracer = Watcher(conditions)
        proxy = Proxy(Processor(self._runtime).open())
        backends = Backends(proxy, reply, sorted(cuts), abort_after)
        answers = {**(http or {}), **self._http, **(http or {})}  # the first gives the order, and the last the values
        script = self._runtime.network = NetworkScript(answers, backends, side_reply)
        self._runner.run(self._drive(proxy, pairs, raw, backends))
        self._last_reply = backends.last_reply
        response = proxy.response
        return Result(
            backends.requests[-1] if backends.requests else None,
            int(response.headers[":status"]) if response.released else 0,
            response.headers,
            tuple(piece for piece in response.pieces if piece),
            watcher.state.profile.name if watcher.state.profile else None,
            watcher.outcome,
            proxy.metadata,
            proxy.aborted,
            tuple(watcher.changes),
            self._runtime.pipeline.dialect_at(method, path),
            watcher.state.attempts,
            tuple(backends.requests),
            tuple(script.calls),
        )

    def call_tool(self, server: str, name: str, arguments: Any, reply: Replies | None = None, **options: Any) -> Result:
        """`send` for a call to an MCP server's tool. `mcp_reply` makes its `reply`."""
        body = mcp_request("tools/call", {"name": name, "arguments": arguments})
        return self.send(body, reply, path=f"/mcp/{server}", **options)

    def replay(self, body: Any, reply: Replies, **options: Any) -> Result:
        """`send`, then `check_cuts`."""
        result = self.send(body, reply, **options)
        self.check_cuts()
        return result

    def check_cuts(self) -> None:
        """Raises `DependsOnCuts` unless the last request's client gets the same however the reply is cut.

        The reply is played whole, byte by byte and at seeded random cuts, each time to freshly built plugins that
        have seen this harness's earlier requests.
        """
        if self._last_reply:
            check_cuts(self._play_again, self._last_reply)

    def _play_again(self, cuts: Sequence[int]) -> Result:
        *earlier, (body, reply, options) = self._history
        with seeded(), _unlogged(), Harness(self._document, limits=self._runtime.limits, http=self._http) as twin:
            for earlier_body, earlier_reply, earlier_options in earlier:
                twin.send(earlier_body, earlier_reply, **earlier_options)
            return twin.send(body, reply, cuts=cuts, **options)

    async def _drive(self, proxy: Proxy, headers: list[tuple[str, str]], raw: bytes, backends: Backends) -> None:
        try:
            await proxy.send_headers("request", headers, end=not raw)
            if raw:
                await proxy.send_body("request", raw, end=True)
            if not proxy.answered:
                await backends.play()
        finally:
            proxy.session.close()
            await self._runtime.pipeline.drained()


@contextmanager
def seeded() -> Iterator[None]:
    """So that a plugin which draws lots draws the same in every replay."""
    state = random.getstate()
    random.seed(0)
    try:
        yield
    finally:
        random.setstate(state)


@contextmanager
def _unlogged() -> Iterator[None]:
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)
