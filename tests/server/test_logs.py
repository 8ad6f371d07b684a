import importlib
import json
import logging
import sys
from contextvars import Context

import grpc
import pytest

from payload_processor import Secret
from payload_processor.observability.logs import configure_logging, request_id

log = logging.getLogger("payload_processor.test")
SECRET, PROMPT = "sk-kept-out-of-logs", "a private prompt"


@pytest.fixture
def written(capsys, monkeypatch):
    """Gives what a failing request logs."""
    monkeypatch.setattr(logging.root, "handlers", [])
    secret = Secret(SECRET)

    def fail(message):
        request_id.set("id-1")
        logging.getLogger("aiohttp").debug("sending credentials")
        log.error(message, extra={"keys": [secret.value]}, exc_info=ValueError(f"{PROMPT} {secret.value}"))

    def write(message="failed", *, terminal, log_format="auto", level=logging.INFO):
        monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
        configure_logging(level, log_format)
        Context().run(fail, message)
        return capsys.readouterr().err

    return write


def test_a_terminal_gets_text_and_anything_else_json_unless_the_flag_says(written):
    for text in (written(terminal=True), written(terminal=False, log_format="text")):
        words = text.splitlines()[0].split()
        assert (words[1:3], words[-1]) == (["ERROR", "failed"], 'request_id="id-1"')
    for text in (written(terminal=False), written(terminal=True, log_format="json")):
        assert {"level": "error", "message": "failed", "request_id": "id-1"}.items() <= json.loads(text).items()


@pytest.mark.parametrize("terminal", [True, False])
@pytest.mark.parametrize("level", [logging.INFO, logging.DEBUG])
def test_no_level_shows_a_secret_and_only_debug_an_exceptions_message(written, terminal, level):
    text = written(f"sent {SECRET}", terminal=terminal, level=level)
    assert "ValueError" in text
    assert SECRET not in text
    assert "sending credentials" not in text
    assert (PROMPT in text) == (level == logging.DEBUG)


def test_control_characters_do_not_reach_a_terminal(written):
    assert '"\\u001b[2Jgone"' in written("\x1b[2Jgone", terminal=True)


def test_grpcios_report_of_a_stream_reset_is_dropped_and_its_other_errors_are_kept(caplog):
    importlib.import_module("payload_processor.server.transports.grpcio")
    grpcio = logging.getLogger("grpc._cython.cygrpc")
    grpcio.error("reset", exc_info=grpc._cython.cygrpc.ExecuteBatchError("Failed execute_batch"))
    grpcio.error("fault", exc_info=ValueError())
    grpcio.error("plain")
    assert caplog.messages == ["fault", "plain"]
