"""Finding files of test cases, and running them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from payload_processor.api.content.events import Event, ToolCallDelta, Usage
from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.errors import Reject
from payload_processor.api.limits import Limits
from payload_processor.config.document import ConfigError, Document, Location, read_file
from payload_processor.config.manifests import read_one_config
from payload_processor.config.validation import validate
from payload_processor.dialects import dialect_for
from payload_processor.pipeline.chain.pipeline import StartError
from payload_processor.testing.backends import Replies, ReplySource
from payload_processor.testing.case_format import Case, CaseExchange, CaseFile, CaseReply, CaseRequest
from payload_processor.testing.cuts import DependsOnCuts
from payload_processor.testing.expectations import mismatches
from payload_processor.testing.harness import Harness, seeded
from payload_processor.testing.mcp import mcp_reply, mcp_request
from payload_processor.testing.replies import BackendReply
from payload_processor.testing.result import BackendRequest, Result

_CASE_FILE = re.compile(r"(.*[._-])?cases\.(ya?ml|json)", re.IGNORECASE)
_CONFIG_NAMES = ("config.yaml", "config.yml", "config.json")
_CONTENT_TYPES = {".ndjson": "application/x-ndjson", ".eventstream": "application/vnd.amazon.eventstream"}
_NO_SIDE_REPLY = BackendReply({"error": {"message": "This case gives no sideReply."}}, 503)


@dataclass
class CaseResult:
    """`broken` means that the case could not be run at all."""

    file: Path
    name: str
    line: int = 1
    problems: list[str] = field(default_factory=list)
    broken: bool = False
    explanation: str = ""


def find_case_files(paths: Sequence[Path]) -> list[Path]:
    """The files that are named, and those called cases.yaml or *.cases.yaml under the folders."""
    found: list[Path] = []
    for path in paths:
        if not path.exists():
            raise ConfigError(f"{path}: no such file or folder")
        inside = (file for file in sorted(path.rglob("*")) if _CASE_FILE.fullmatch(file.name))
        visible = [file for file in inside if not any(part[0] == "." for part in file.relative_to(path).parts)]
        if path.is_dir() and not visible:
            raise ConfigError(f"{path}: found no cases; they live in files named cases.yaml or NAME.cases.yaml")
        found += visible if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def run_file(path: Path, config: Document | Path | str | None, limits: Limits) -> Iterator[CaseResult]:
    """`config` replaces the one that the cases name."""
    try:
        document = read_file(path)
        file = validate(CaseFile, document.without_anchor_holders or {}, document, ())
        source = config or _config_of(file, document, path)
        for position, case in enumerate(file.cases):
            verdict = CaseResult(path, case.name, document.lines.get(("cases", position), 1))
            with seeded(), Harness(source, limits=limits, secrets=file.secrets) as harness:
                CaseRun(harness, document, ("cases", position)).run(case, verdict)
            yield verdict
    except (ConfigError, StartError) as error:
        yield CaseResult(path, "(loading)", problems=[str(error)], broken=True)


def _config_of(file: CaseFile, document: Document, path: Path) -> Document:
    if isinstance(file.config, dict):
        return document.section("config")
    if file.config is not None:
        return read_one_config(path.parent / file.config)
    beside = next((path.parent / name for name in _CONFIG_NAMES if (path.parent / name).exists()), None)
    if beside is None:
        raise document.error((), 'no config.yaml stands beside this file; name one with "config" or --config-file')
    return read_one_config(beside)


class CaseRun:
    def __init__(self, harness: Harness, document: Document, at: Location) -> None:
        self._harness = harness
        self._document = document
        self._at = at

    def run(self, case: Case, verdict: CaseResult) -> None:
        try:
            for position, earlier in enumerate(case.before):
                self.send(earlier, ("before", position))
            result = self.send(case, ())
            verdict.explanation = result.explain()
            verdict.problems += mismatches(case.expect, result)
            if verdict.problems and result.status == 401 and result.upstream is None and not case.request.client:
                verdict.problems.append("in place of a key for client-keys, give the request `client: NAME`")
            self._harness.check_cuts()
        except DependsOnCuts as error:
            verdict.problems.append(str(error))
        except ConfigError as error:
            verdict.problems, verdict.broken = [str(error)], True

    def send(self, exchange: CaseExchange, at: Location) -> Result:
        request, side_reply = exchange.request, _NO_SIDE_REPLY
        if exchange.side_reply:
            side_reply = self._reply(exchange.side_reply, (*at, "sideReply"), "/v1/chat/completions", {})
        body, path = self._body(request, (*at, "request")), request.path
        if mcp := request.mcp:
            called = {} if mcp.tool is None else {"name": mcp.tool, "arguments": mcp.arguments}
            body, path = mcp_request(mcp.method, called | mcp.params), f"/mcp/{mcp.server}"
        return self._harness.send(
            body,
            self._backends(exchange, at),
            path=path,
            method=request.method and request.method.upper(),
            headers=request.headers,
            side_reply=side_reply,
            client=request.client,
            user=request.user,
            recorded=exchange.recorded,
            http={
                url: self._reply(reply, (*at, "http", url), "/v1/chat/completions", {})
                for url, reply in exchange.http.items()
            },
        )

    def _backends(self, exchange: CaseExchange, at: Location) -> Replies | None:
        """`backend` answers for all that `backends` does not name."""
        usual = self._backend(exchange.backend, (*at, "backend")) if exchange.backend else None
        if not exchange.backends:
            return usual
        known = self._harness.backend_names
        replies = dict.fromkeys(known, usual) if usual else {}
        for name, reply in exchange.backends.items():
            if name not in known:
                raise self._document.error((*self._at, *at, "backends", name), f'the config has no backend "{name}"')
            replies[name] = self._backend(reply, (*at, "backends", name))
        return replies

    def _backend(self, reply: CaseReply, at: Location) -> ReplySource:
        def answer(request: BackendRequest) -> BackendReply:
            return self._reply(reply, at, request.path, request.body if isinstance(request.body, dict) else {})

        return answer

    def _reply(self, reply: CaseReply, at: Location, path: str, asked: dict[str, Any]) -> BackendReply:
        if reply.fault:
            return BackendReply(fault=reply.fault)
        if not reply.is_written_for_us:
            content_type = _CONTENT_TYPES.get(Path(reply.file or "").suffix)
            headers = {"content-type": content_type, **reply.headers} if content_type else reply.headers
            body = self._body(reply, at)
            return BackendReply(b"" if body is None else body, reply.status, headers)
        if "jsonrpc" in asked:
            said = reply.says if isinstance(reply.says, str) else "".join(reply.says or ())
            answer = said if reply.result is None else reply.result
            written = mcp_reply(answer, first=reply.sends_first, id=asked.get("id"))
            return replace(written, status=reply.status, headers=reply.headers)
        if reply.result is not None or reply.sends_first:
            raise self._document.error((*self._at, *at), "result and sendsFirst are for a request to an MCP server")
        deltas: list[str | Event] = [reply.says] if isinstance(reply.says, str) else [*(reply.says or ())]
        for number, call in enumerate(reply.tool_calls):
            arguments = call.arguments if isinstance(call.arguments, str) else dump_json(call.arguments).decode()
            deltas.append(ToolCallDelta(arguments, number, id=f"call_{number}", name=call.name))
        dialect = dialect_for("POST", path)
        stream = dialect.always_streams or bool(asked.get("stream"))
        # As a real backend does, it reports a stream's usage only when asked.
        reports = reply.usage and (not stream or dialect.wants_usage(asked))
        usage = Usage(**reply.usage.model_dump()) if reply.usage and reports else None
        try:
            model = str(dialect.model_in(path) or asked.get("model") or "test-model")
            written = BackendReply.saying(*deltas, stream=stream, path=path, model=model, usage=usage)
        except Reject:
            problem = f"a reply can be written only in a known API of a model, not for {path}; give body or file"
            raise self._document.error((*self._at, *at), problem) from None
        return replace(written, status=reply.status, headers=reply.headers)

    def _body(self, message: CaseRequest | CaseReply, at: Location) -> Any:
        if message.file is None:
            return message.body
        try:
            return (self._document.directory / message.file).read_bytes()
        except OSError as error:
            problem = f"cannot read {message.file}: {error.strerror}"
            raise self._document.error((*self._at, *at, "file"), problem) from None
