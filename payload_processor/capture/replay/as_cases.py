"""Writing captures as a file of offline test cases."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from payload_processor.api.encoding.jsoncodec import dump_json
from payload_processor.api.limits import Limits
from payload_processor.api.resources.secrets import REDACTED
from payload_processor.capture.reading import parsed
from payload_processor.capture.record import Call, Captured, Message
from payload_processor.capture.replay.network import fault_of
from payload_processor.capture.replay.player import Replayed, caller_of
from payload_processor.config.document import read_text
from payload_processor.config.validation import validate
from payload_processor.testing.case_format import CaseExchange
from payload_processor.testing.cases import CaseRun
from payload_processor.testing.harness import Harness, seeded
from payload_processor.testing.result import Result

# What Envoy and the connection add. An MCP session is sealed with the gateway's secret, which a case does not have.
_LEFT_OUT = re.compile(
    r":.*|x-envoy-.*|x-forwarded-(for|proto)|x-gateway-request-id|host|date|server|connection|content-length"
    r"|transfer-encoding|accept-encoding|mcp-session-id"
)
_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


class CaseWriter:
    """Each case expects what `config` does with it under `payload-processor test`. Bytes go in files beside `path`."""

    def __init__(self, path: Path, config: Path, limits: Limits) -> None:
        self._path = path
        self._config = config
        self._limits = limits
        self._cases: list[dict[str, Any]] = []
        self._files = 0
        self.notes: list[str] = []

    def add(self, captured: Captured, replayed: Replayed) -> None:
        summary = captured.summary
        with seeded(), Harness(self._config, limits=self._limits, secrets={}) as harness:
            case = self._exchange(captured, replayed.captured, harness.backend_names)
            document = read_text(dump_json(case).decode(), summary.id, self._path.parent)
            result = CaseRun(harness, document, ()).send(validate(CaseExchange, case, document, ()), ())
        if (result.status or None) != (status := replayed.captured.summary.status) and not replayed.missing:
            self.notes.append(
                f"{summary.id} gets {result.status or 'no reply'} as a case and {status} in the replay, "
                "since a case has no requests before it, a secret of its own, and one reply for each backend"
            )
        expect = {name: value for name, value in _expectation(captured, result).items() if _fits_yaml(value)}
        self._cases.append({"name": f"request {summary.id}", **case, "expect": expect})

    def write(self) -> int:
        """Gives the number of cases."""
        config = os.path.relpath(self._config, self._path.parent)
        text = yaml.dump({"version": 1, "config": config, "cases": self._cases}, Dumper=_Dumper, sort_keys=False)
        _create(self._path, text.encode())
        return len(self._cases)

    def _exchange(self, captured: Captured, replayed: Captured, known: list[str]) -> dict[str, Any]:
        headers = captured.request.headers
        request = {"method": headers[":method"], "path": headers[":path"], **self._message(captured.request)}
        if caller := caller_of(captured):
            request |= {name: value for name, value in zip(("client", "user"), caller, strict=False) if value}
        case: dict[str, Any] = {"request": request}
        for call in replayed.attempts:  # those that the new config makes, and that have a recorded reply
            if call.reply is not None or fault_of(call):
                if call.backend in known:
                    case.setdefault("backends", {}).setdefault(call.backend, self._reply(call))
                else:
                    case["backend"] = self._reply(call)
        if answer := next((answer.reply for answer in captured.side_answers if answer.reply), None):
            case["sideReply"] = {"status": answer.status, **self._message(answer)}
        for call in captured.calls:
            if call.plugin is not None and call.backend is None:
                case.setdefault("http", {})[call.url.partition("?")[0].replace(REDACTED, "*")] = self._reply(call)
        # Who asked is a digest of their credentials, which has no place in a file that gets committed.
        conditions = [[name, value] for name, value in captured.conditions if not name.startswith("asker")]
        case["recorded"] = {"seed": captured.seed, "conditions": conditions}
        return case

    def _reply(self, call: Call) -> dict[str, Any]:
        if (fault := fault_of(call)) or call.reply is None:
            return {"fault": fault or "silent"}
        return {"status": call.reply.status, **self._message(call.reply)}

    def _message(self, message: Message) -> dict[str, Any]:
        headers = {name: value for name, value in message.headers.items() if not _LEFT_OUT.fullmatch(name)}
        fields = {"headers": {name: value for name, value in headers.items() if value != REDACTED}}
        if not message.body:
            return fields
        value = parsed(message.body)
        is_text = isinstance(value, str) and value.encode(errors="replace") == message.body
        if is_text or (isinstance(value, dict | list) and _fits_yaml(value)):
            return {**fields, "body": value}
        self._files += 1
        name = f"{self._path.name.partition('.')[0]}-{self._files}.bin"
        _create(self._path.parent / name, message.body)
        return {**fields, "file": name}


def _expectation(captured: Captured, result: Result) -> dict[str, Any]:
    expect: dict[str, Any] = {"profile": result.profile} if result.profile else {}
    if result.attempts:
        expect["attempts"] = [attempt.backend for attempt in result.attempts]
    expect["upstream"] = result.upstream and {"path": result.upstream.path}
    if result.upstream and (changed := dict(_changed_fields(captured, result.upstream.body))):
        expect["upstream"]["body"] = changed
    if not result.status:
        return expect
    expect["status"] = result.status
    if result.aborted or result.error is not None:
        message = "aborted" if result.aborted else result.error
        if message and result.outcome.code == "rate_limit_exceeded":
            message = message.partition(". ")[0]  # the rest says when to try again, which depends on the clock
        return expect | (
            {"rejected": {"message": message}} if result.outcome.kind == "rejected" else {"error": message}
        )
    if result.dialect.generates:
        expect["text"] = result.text
    if result.tool_calls:
        calls = map(asdict, result.tool_calls)
        expect["toolCalls"] = [{"name": it["name"], "arguments": parsed(it["arguments"].encode())} for it in calls]
    return expect


def _changed_fields(captured: Captured, sent: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(came := parsed(captured.request.body), dict) and isinstance(sent, dict):
        yield from ((name, sent.get(name)) for name in came | sent if came.get(name) != sent.get(name))


def _fits_yaml(value: Any) -> bool:
    return not _HALF_A_CHARACTER.search(json.dumps(value, ensure_ascii=False))


def _create(path: Path, content: bytes) -> None:
    """For its owner only, as it holds prompts."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(content)


class _Dumper(yaml.SafeDumper):
    """A stream is easier to read as a block. Other text is quoted, so that no reader takes it for a number."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None if re.fullmatch(r"[A-Za-z/][\w /.-]*", text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)
