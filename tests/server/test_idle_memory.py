"""What a worker loads before it is asked anything."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bench.configs import config_of
from bench.lab import memory_bytes
from payload_processor.pipeline.chain import http_pool
from payload_processor.pipeline.chain.runtime import Runtime
from tests.support.gateway import Gateway


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads Linux's /proc")
def test_an_idle_worker_with_keys_prices_guards_redis_and_a_group_stays_within_100_mb(backend, start_redis, tmp_path):
    config = config_of("company:anthropic", backend.url, "group")
    config["plugins"][0]["parameters"]["redis"] = start_redis().url
    gateway = Gateway(tmp_path, config, transport="grpcio", upstream=backend.url)
    try:
        assert 30e6 < memory_bytes(gateway.processor) < 100e6
    finally:
        gateway.stop()


def test_what_was_left_out_of_a_library_can_still_be_used():
    code = """
import sys, payload_plugins.common.redis_link, payload_plugins.prices.listed
assert not {"httpx2", "opentelemetry"} & sys.modules.keys()
import genai_prices, httpx2, opentelemetry.trace
assert type(genai_prices.UpdatePrices().request_timeout) is httpx2.Timeout
"""
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_the_first_call_loads_the_http_client_beside_the_event_loop(backend, monkeypatch):
    threads, make = [], http_pool.client_context
    monkeypatch.setattr(http_pool, "client_context", lambda: threads.append(threading.current_thread()) or make())
    pool = http_pool.HttpPool(Runtime())
    try:
        for _ in range(2):
            await pool.post(backend.url, json={})
    finally:
        await pool.close()
    [thread] = threads
    assert thread is not threading.current_thread()
