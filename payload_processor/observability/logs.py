"""Log lines: JSON, or readable on a terminal. Each carries its request's id, and no secret.

An exception's message can quote a prompt, so above debug level only its type and place are logged.
"""

import json
import logging
import sys
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from payload_processor.api.resources.secrets import scrub

MAX_REQUEST_ID_CHARS = 128
request_id: ContextVar[str] = ContextVar("request_id", default="")
_OWN_LOGGERS = ("payload_processor", "payload_plugins")
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool, debug: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._debug = debug

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname.lower(), scrub(record.getMessage())
        fields = {name: _scrubbed(value) for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if current := request_id.get():
            fields.setdefault("request_id", current[:MAX_REQUEST_ID_CHARS])
        error = record.exc_info[1] if record.exc_info else None
        trace = scrub(self._trace(error)) if error else ""
        if self._as_json:
            line = {"time": time, "level": level, "logger": record.name, "message": message, **fields}
            return json.dumps({**line, "exception": trace} if trace else line)
        if not message.replace("\n", "").isprintable():
            message = json.dumps(message)
        words = [time[11:23], f"{level.upper():7}", message.replace("\n", "\n    ")]
        words += [f"{name}={json.dumps(value)}" for name, value in fields.items()]
        return " ".join(words) + (f"\n{trace}" if trace else "")

    def _trace(self, error: BaseException) -> str:
        if self._debug:
            return "".join(traceback.format_exception(error)).rstrip()
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"  {frame.f_code.co_filename}:{line} in {frame.f_code.co_name}" for frame, line in frames]
        return "\n".join([f"{type(error).__name__} (its message is logged at -v=4)", *places])


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(name): _scrubbed(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return value if value is None or isinstance(value, int | float) else scrub(str(value))


def logs_json(log_format: str) -> bool:
    return log_format == "json" or (log_format == "auto" and not sys.stderr.isatty())


def configure_logging(level: int, log_format: str = "auto") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=logs_json(log_format), debug=level <= logging.DEBUG))
    # Libraries stay quiet even at debug level, where HTTP clients print the credentials that they send.
    logging.basicConfig(level=max(level, logging.WARNING), handlers=[handler], force=True)
    logging.captureWarnings(True)
    for name in _OWN_LOGGERS:
        logging.getLogger(name).setLevel(level)
