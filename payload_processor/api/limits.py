"""Every bound on what one request or worker may hold or take. Each field is also a command-line flag."""

import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

MIB = 1024 * 1024


def _limit(default: float, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    max_request_bytes: int = _limit(64 * MIB, "largest request body, after inflating; past it 413")
    max_response_bytes: int = _limit(64 * MIB, "largest buffered response, after inflating; past it 502")
    max_held_bytes: int = _limit(512 * MIB, "all bodies held by one worker; past it 503")
    max_json_depth: int = _limit(200, "deepest JSON nesting; past it 400")
    max_frame_bytes: int = _limit(8 * MIB, "largest line, event or frame of a stream that is not buffered")
    max_stream_state_bytes: int = _limit(32 * MIB, "most text kept for one stream that is not buffered")
    max_stream_items: int = _limit(4096, "most choices, blocks, calls or held frames kept for one stream")
    max_events_per_frame: int = _limit(128, "most events made from one frame")
    hook_timeout: float = _limit(8.0, "seconds for all hooks that answer one Envoy message; past it 504")
    max_label_values: int = _limit(200, "distinct values of one metric label; the rest count as 'other'")
    max_pushed_bytes: int = _limit(32 * MIB, "largest reply to a group's attempt that bypasses Envoy; past it 502")
    max_queue_time: float = _limit(5.0, "longest wait of a request for a busy worker; past it 503")
    max_blocking_threads: int = _limit(16, "threads of one blocking plugin, in each worker")
    max_blocking_queue: int = _limit(256, "requests that wait for one blocking plugin's threads; past it 503")

    def for_whole_reply(self) -> Self:
        """For reading a buffered reply as events: `max_response_bytes` has bounded its bytes already."""
        return self._for_whole_reply

    @cached_property
    def _for_whole_reply(self) -> Self:
        return replace(self, max_frame_bytes=sys.maxsize, max_stream_state_bytes=sys.maxsize)


DEFAULT_LIMITS = Limits()
