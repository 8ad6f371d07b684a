import asyncio
import logging
import os

import pytest

from payload_processor import WatchedFile
from payload_processor.api.resources import files
from payload_processor.api.resources.files import FileChanges, file_text


@pytest.mark.parametrize("text", ["", "k", "é", "clé: 日本 🙂\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be")]
)
def test_text_is_the_same_however_it_was_saved(text, mark, encoding):
    assert file_text((mark + text).encode(encoding)) == text


def test_a_change_counts_once_the_file_has_settled(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("whole")
    changes = FileChanges(file)

    def look_after(text):
        file.write_text(text)
        return changes.take_change()

    assert [look_after(text) for text in ("whole", "", "half", "half", "half")] == [False, False, False, True, False]
    assert changes.contents == [b"half"]


def test_a_pipe_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert not FileChanges(tmp_path / "pipe").take_change()


async def test_a_file_that_cannot_be_read_keeps_its_last_text(tmp_path, monkeypatch, caplog):
    async def until(condition):
        while not condition():
            await asyncio.sleep(0.002)

    monkeypatch.setattr(files, "POLL_SECONDS", 0.002)
    link, texts = tmp_path / "link", []

    def point_at(name):
        (tmp_path / "next").symlink_to(name)
        (tmp_path / "next").replace(link)

    (tmp_path / "good").write_text("one")
    (tmp_path / "latin-1").write_bytes(b"cl\xe9")
    point_at("good")
    watched = WatchedFile(link, texts.append, logging.getLogger("test"))
    watched.start()
    for target, complaint in [(".", "not a regular file"), ("latin-1", "can't decode")]:
        point_at(target)
        await until(lambda complaint=complaint: complaint in caplog.text)
    point_at("removed")
    await until(lambda: len(texts) == 2)
    await watched.close()
    assert texts == ["one", ""]
