import asyncio
import os
import signal

import psutil
import pytest

from payload_processor.config.loader import read_config
from payload_processor.observability.metrics import ServiceMetrics
from payload_processor.server.cores import usable_cores
from payload_processor.server.settings import Settings
from payload_processor.server.workers import supervisor, worker_process
from tests.server.rig import REQUESTS, Load, ask, is_gone, open_stream, stamp_of, stamped
from tests.support import free_port, wait_for

RESTARTS = "payload_processor_worker_restarts_total"


def end_process(pid):
    process = psutil.Process(pid)
    process.kill()
    wait_for(lambda: is_gone(process), "the worker's death")


def test_workers_on_one_port_share_the_load_and_lose_nothing_to_a_reload_a_restart_or_a_crash(rig):
    server = rig.serve(workers=2, secure_serving=True)
    client = rig.envoy(server)
    first, second = (child.pid for child in server.children)

    with Load(client) as load:
        load.more(40)
        # Over TCP the kernel may deal the first connections to one worker, and then their renewal evens it out.
        wait_for(lambda: load.failures or min(load.shares.get(pid, 0) for pid in (first, second)) > 0.1, "a spread")
        assert {stamp.workers for stamp in load.stamps} == {2}

        server.config_file.write_text(stamped("v2"))
        server.signal(signal.SIGHUP)
        load.until(lambda stamp: stamp.version == "v2", "the new config")

        os.kill(first, signal.SIGTERM)
        wait_for(lambda: load.failures or server.metric(RESTARTS) == 1, "a replacement")
        load.more(20)
    served = len(load.stamps)
    wait_for(lambda: server.metric(REQUESTS, outcome="completed") == served, "every request to be counted once")

    end_process(second)
    with Load(client) as load:
        assert server.metric(REQUESTS) >= served
        load.more(20)
    wait_for(lambda: server.metric(RESTARTS) == 2, "a second replacement")
    assert {stamp.version for stamp in load.stamps} == {"v2"}
    wait_for(lambda: server.metric(REQUESTS, outcome="completed") == served + len(load.stamps), "the counts to add up")
    assert server.metric("payload_processor_requests_in_flight") == 0
    assert server.metric("ipp_info") == 1

    children = server.children
    server.signal(signal.SIGTERM)
    assert server.exit_status() == 0
    assert len(children) == 2
    assert all(map(is_gone, children))


def test_workers_on_unix_sockets_take_turns_and_always_have_the_same_config(rig, backend, tmp_path):
    server, client = rig.run(workers=2)
    pids = [stamp_of(ask(client)).pid for _ in range(10)]
    assert sorted(map(pids.count, set(pids))) == [5, 5]

    one_accepts = {"type": "tests.server.plugins:StartsOnce", "parameters": {"claim": str(tmp_path / "claim")}}
    with server.reloading("failure"):
        server.config_file.write_text(stamped("v2", one_accepts))
        server.signal(signal.SIGHUP)
    end_process(pids[0])
    with Load(client, clients=1) as load:
        load.until(lambda stamp: stamp.pid not in pids, "the replacement")
    assert {stamp.version for stamp in load.stamps} == {"v1"}

    children = server.children
    with open_stream(client, backend) as finish:
        for process in [server.process.popen, *(child for child in children if child.name() != "envoy")]:
            process.terminate()  # as systemd does
        wait_for(lambda: server.probe("/readyz") == 503, "readiness to fail")
        assert finish() == ["first v1", "last v1"]
    assert server.exit_status() == 0
    assert all(map(is_gone, children))


async def test_a_stuck_worker_is_killed_and_the_supervisor_gives_up_if_none_can_start(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(worker_process, "STUCK_SECONDS", 0.1)
    monkeypatch.setattr(supervisor, "TRIES_WITH_NO_WORKER", 1)
    document, gave_up = read_config(text=stamped(poison=tmp_path / "poison")), asyncio.Event()
    settings = Settings(grpc_port=free_port(), secure_serving=False)
    workers = supervisor.Supervisor(settings, document, None, ServiceMetrics().worker_restarts, gave_up.set)
    earlier = set(psutil.Process().children())
    try:
        await workers.start()
        assert workers.ready
        (tmp_path / "poison").touch()
        (worker,) = set(psutil.Process().children()) - earlier
        worker.suspend()
        await gave_up.wait()
        assert is_gone(worker)
        assert not workers.ready
    finally:
        await workers.stop(0)
    assert "a worker has not answered" in caplog.text
    assert "RuntimeError: poisoned" in caplog.text


def test_a_mistake_in_the_config_is_reported_once(plain_rig):
    server = plain_rig.launch("plugins: [{type: model-alais}]", workers=2)
    assert server.exit_status() == 1
    assert server.log.count('did you mean "model-alias"') == 1


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "400000 100000"}, 4),
        ("3:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        (None, {}, 16),
    ],
)
def test_usable_cores_honour_cgroup_limits(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, **({"proc/self/cgroup": membership} if membership else {})}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
