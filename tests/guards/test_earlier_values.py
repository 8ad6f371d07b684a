"""Values of turns that only the provider has, across processes."""

import asyncio
import json
import logging
import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest

from payload_plugins.common import redis_log
from payload_plugins.guards.pii.earlier_values import FILE, EarlierValues
from payload_processor import Secret
from payload_processor.testing import BackendReply
from tests.guards.support import EMAIL, KEY, RESPONSES, config
from tests.keys.configs import keys
from tests.mcp.test_stored_calls import CALLS, POLICY, answering
from tests.support import ROOT, free_port
from tests.support.backend import Script
from tests.support.gateway import Gateway

PLACEHOLDER = "<EMAIL_bb4e26627ac30f0c>"


@pytest.fixture
async def replica(tmp_path):
    made = []

    def make(folder, url=None):
        (tmp_path / folder).mkdir(exist_ok=True)
        context = SimpleNamespace(offline=False, plugins={}, logger=logging.getLogger(), run_blocking=asyncio.to_thread)
        context.state_path = (tmp_path / folder).joinpath
        made.append(EarlierValues(context, KEY.encode))
        made[-1].table.share_through(url and Secret(url))
        return made[-1]

    yield make
    for values in made:
        await values.table.close()


def test_a_value_comes_back_after_a_restart_and_is_not_kept_in_plain_text(backend, tmp_path):
    def started():
        flags = [f"--state-dir={tmp_path / 'state'}"]
        return Gateway(tmp_path, config({"type": "redact-pii"}), transport="direct", upstream=backend.url, flags=flags)

    backend.script = lambda _: Script.of(
        BackendReply.saying(backend.requests[0].body["input"], path=RESPONSES, stream=False)
    )
    for asked in ({"input": EMAIL}, {"input": "Again", "previous_response_id": "resp_1"}):
        gateway = started()
        try:
            assert gateway.openai().responses.create(model="m", **asked).output_text == EMAIL
        finally:
            gateway.stop()
    files = list((tmp_path / "state").rglob(f"{FILE}*"))
    assert files
    assert not any(EMAIL.encode() in file.read_bytes() for file in files)


async def test_the_stored_format(replica, tmp_path):
    with closing(sqlite3.connect(tmp_path / FILE)) as database:
        database.executescript((ROOT / "tests/stored/masked-values-1.sql").read_text())
    values = replica(".")
    assert [values.find(asker, PLACEHOLDER) for asker in ("ada", "bob")] == [EMAIL, None]


async def test_the_stored_format_in_redis(replica, start_redis):
    server, stored = start_redis(), json.loads((ROOT / "tests/stored/redis-turns-1.json").read_text())
    for key, rows in stored.items():
        server.client.zadd(key, {bytes.fromhex(row): at for row, at in rows.items()})
    values = replica("one", server.url)
    for asker in ("ada", "bob"):
        await values.catch_up(asker)
    assert [values.find(asker, PLACEHOLDER) for asker in ("ada", "bob")] == [EMAIL, None]


async def test_replicas_catch_up_in_pages_and_no_client_fills_redis(replica, start_redis, monkeypatch):
    monkeypatch.setattr(redis_log, "ROWS_PER_TRIP", 3)
    monkeypatch.setattr(redis_log, "MAX_ROWS", 10)
    server = start_redis()
    one, another, late = [replica(name, server.url) for name in "abc"]
    await one.keep("bob", {PLACEHOLDER: EMAIL})
    for numbers in (range(7), range(7, 13), range(13, 14)):
        await one.keep("ada", {f"<{number}>": str(number) for number in numbers})
        await another.catch_up("ada")
    for asker in ("ada", "bob"):
        await late.catch_up(asker)
    known = [[number for number in range(14) if it.find("ada", f"<{number}>")] for it in (another, late)]
    assert known == [[*range(14)], [*range(4, 14)]]
    assert late.find("bob", PLACEHOLDER) == EMAIL
    for key in server.client.scan_iter():
        assert 0 < server.client.ttl(key) <= 30 * 86400
        assert EMAIL.encode() not in server.client.dump(key)


async def test_without_redis_a_replica_still_has_its_own_values(replica, caplog):
    values = replica("one", f"redis://127.0.0.1:{free_port()}")
    await values.keep("ada", {PLACEHOLDER: EMAIL})
    await values.catch_up("ada")
    assert values.find("ada", PLACEHOLDER) == EMAIL
    assert "replicas do not share masked values" in caplog.text


def test_each_turn_may_reach_another_replica(backend, start_redis, tmp_path):
    (tmp_path / "secret").write_text(KEY * 4)
    plugins = [keys(redis=start_redis().url), {"type": "redact-pii"}, POLICY]
    with ExitStack() as stack:
        replicas = []
        for folder in (tmp_path / "one", tmp_path / "another"):
            folder.mkdir()
            flags = [f"--state-dir={folder / 'state'}", f"--secret-file={tmp_path / 'secret'}"]
            gateway = Gateway(folder, {"plugins": plugins}, transport="direct", upstream=backend.url, flags=flags)
            stack.callback(gateway.stop)
            replicas.append(gateway.openai().with_options(api_key="key-of-blue").responses)
        one, another = replicas

        backend.script = answering("resp_1", CALLS[:1], True, conversation={"id": "conv_1"})
        with one.stream(model="m", input=EMAIL) as stream:
            first = stream.get_final_response()
        masked = backend.last.body["input"]
        assert EMAIL not in masked
        backend.script = BackendReply.saying(masked[:9], masked[9:], path=RESPONSES, stream=True)
        with another.stream(model="m", input="Again", previous_response_id=first.id) as stream:
            assert stream.get_final_response().output_text == EMAIL
        assert backend.last.body["input"][0]["call_id"] == "call_1"

        sent = []
        for responses, calls in ((one, CALLS[:1]), (another, []), (one, [])):
            backend.script = answering("resp_2", calls)
            responses.create(model="m", input="Go on", conversation=first.conversation.id)
            sent.append(b"call_1" in backend.last.raw)
        assert sent == [False, True, False]
