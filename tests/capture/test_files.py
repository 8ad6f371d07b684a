"""Which exchanges are kept, and how the folder stands up to limits, crashes and a bad disk."""

import errno
import os
import random
import threading

import pytest

from payload_processor import Secret
from payload_processor.capture import writer
from payload_processor.capture.files import MAGIC, Unreadable, capture_files
from payload_processor.capture.library import Library
from payload_processor.capture.redaction import Redactor
from payload_processor.config.document import ConfigError
from payload_processor.streaming import Limits
from payload_processor.testing import BackendReply
from tests.capture.support import REPLY, Capturing
from tests.guards.support import deny
from tests.pipeline.test_folding import agent
from tests.support import chat


@pytest.fixture
def capturing(harness, tmp_path):
    def make(*others, limits=None, config=None, **parameters):
        capture = {"type": "capture", "parameters": {"dir": str(tmp_path / "captures"), **parameters}}
        gateway = harness({"plugins": [capture, *others], **(config or {})}, limits=limits or Limits())
        return Capturing(gateway, tmp_path / "captures")

    return make


def noise(size, seed=0):
    return chat(random.Random(seed).randbytes(size).hex())


def test_offline_nothing_is_written(harness, tmp_path):
    gateway = harness({"plugins": [{"type": "capture", "parameters": {"dir": str(tmp_path / "captures")}}]})
    assert gateway.send(chat(), REPLY).text == "Hi"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("parameters", "kept"),
    [
        ({}, ["fine", "refused", "failed", "other"]),
        ({"only": ["failed"]}, ["failed"]),
        ({"only": ["failed", "refused"]}, ["refused", "failed"]),
        ({"clients": ["team-b*"]}, ["other"]),
        ({"sample": 0}, []),
    ],
)
def test_choosing_what_to_keep(capturing, parameters, kept):
    clients = [{"name": name, "keys": [{"sha256": digit * 64}]} for name, digit in (("team-a", "a"), ("team-b", "b"))]
    gateway = capturing({"type": "client-keys", "parameters": {"clients": clients}}, **parameters)
    gateway.send("fine", client="team-a")
    gateway.send("refused")
    gateway.send("failed", reply=BackendReply("no", 500), client="team-a")
    gateway.send("other", client="team-b")
    assert gateway.ids() == kept


def test_a_profile_that_leaves_it_out_is_not_captured(capturing):
    rules = [{"profile": "private", "headers": {"x-private": "*"}}]
    picker = {"type": "match-profile-picker", "parameters": {"rules": rules, "default": "usual"}}
    profiles = [{"name": "usual", "plugins": ["capture"]}, {"name": "private", "plugins": []}]
    gateway = capturing(picker, config={"profiles": profiles})
    gateway.send("usual")
    gateway.send("private", headers={"x-private": "yes"})
    assert gateway.ids() == ["usual"]


def test_the_oldest_files_make_room(capturing):
    gateway = capturing(maxBytes="200Ki")
    (gateway.folder / "notes.txt").write_text("not ours")
    for number in range(40):
        gateway.send(number, noise(10_000, number))
    gateway.send("huge", noise(300_000))
    ids = gateway.ids()
    assert 10 < len(ids) < 20 and ids == [str(number) for number in range(40 - len(ids), 40)]
    assert sum(file.stat().st_size for file in capture_files(gateway.folder)) <= 200 * 1024
    assert (gateway.dropped("too_large"), (gateway.folder / "notes.txt").exists()) == (1, True)


def test_expired_files_are_deleted(capturing):
    earlier = capturing()
    earlier.send("old")
    assert earlier.ids() == ["old"]
    [file] = capture_files(earlier.folder)
    os.utime(file, (0, file.stat().st_mtime - 2 * 86400))
    assert capturing(keep="3d").ids() == ["old"]
    assert capturing(keep="1d").ids() == []
    earlier.send("new")  # its own open file is the one that went
    assert earlier.ids() == ["new"]


def test_a_file_cut_anywhere_loses_only_what_was_cut(capturing):
    gateway = capturing()
    for number in range(3):
        gateway.send(number)
    ends = [entry.offset + entry.size for entry in gateway.library().entries]
    [file] = capture_files(gateway.folder)
    whole = file.read_bytes()
    for cut in [*range(0, len(whole), 7), *ends]:
        file.write_bytes(whole[:cut])
        assert [entry.load().summary.id for entry in gateway.library().entries] == [
            str(number) for number, end in enumerate(ends) if end <= cut
        ]
    file.write_bytes(whole[: ends[0] + 30] + b"!" + whole[ends[0] + 31 :] + bytes(64))
    assert (gateway.ids(), gateway.library().problems) == (["0", "2"], [f"{file} has 1 damaged captures"])


def test_another_secret_or_version_is_named(capturing):
    gateway = capturing()
    gateway.send("one")
    assert gateway.ids() == ["one"]
    with pytest.raises(Unreadable, match="another secret"):
        Library(gateway.folder, bytes(32))
    [file] = capture_files(gateway.folder)
    file.write_bytes(file.read_bytes().replace(MAGIC + b"\x01", MAGIC + b"\x02"))
    with pytest.raises(Unreadable, match="version 2 of the format"):
        gateway.library()


def test_a_full_disk_drops_captures_and_no_request(capturing, monkeypatch):
    gateway, write = capturing(), os.write

    def half_then_full(descriptor, data):
        if threading.current_thread().name != "capture":
            return write(descriptor, data)
        write(descriptor, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    gateway.send("before")
    assert gateway.ids() == ["before"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "write", half_then_full)
        assert [gateway.send(number).text for number in range(3)] == ["Hi"] * 3
        assert gateway.ids() == ["before"]
    gateway.send("after")
    assert (gateway.ids(), gateway.dropped("disk"), len(capture_files(gateway.folder))) == (["before", "after"], 3, 2)


def test_a_disk_that_stands_still_holds_up_no_request_and_bounded_memory(capturing, monkeypatch):
    gateway, thaw, save = capturing(limits=Limits(max_held_bytes=4 << 20)), threading.Event(), writer.Writer._save
    monkeypatch.setattr(writer.Writer, "_save", lambda *arguments: thaw.wait(60) and save(*arguments))
    assert {gateway.send(number, noise(25_000)).text for number in range(30)} == {"Hi"}
    dropped = gateway.dropped("backlog")
    thaw.set()
    assert 15 < dropped == 30 - len(gateway.ids())
    gateway.send("later", noise(25_000))
    assert gateway.ids()[-1] == "later"


@pytest.mark.parametrize("count", [1, 50])
def test_keys_are_taken_out_however_many_the_config_has(count):
    secrets = [Secret(f"key.number({number})é") for number in range(count)]
    body = b'{"mcp_servers":[{"authorization_token":"a\\"b"}],"text":"\xff ' + secrets[-1].value.encode() + b'"}'
    assert Redactor(()).body(body) == b'{"mcp_servers":[{"authorization_token":"[redacted]"}],"text":"\xff [redacted]"}'
    assert Redactor(()).url("https://me:pw@host/a?key=1&b=2") == "https://[redacted]@host/a?key=[redacted]&b=2"


@pytest.mark.parametrize("parameters", [{"sample": 2}, {"only": ["slow"]}, {"keep": 0}, {"maxBytes": "1Ki"}])
def test_mistakes_in_the_parameters(capturing, parameters):
    with pytest.raises(ConfigError, match=next(iter(parameters))):
        capturing(**parameters)


def test_the_prompt_of_an_agents_known_conversation_is_listed(capturing):
    gateway = capturing(deny("blue bird"))
    for number in range(4):
        gateway.send(number, agent(40), None, path="/v1/messages")
    assert [entry.summary.prompt for entry in gateway.library().entries] == ["Begin."] * 4
