"""Why a stream is closed, which decides what a late frame on it means (RFC 9113, section 5.1)."""

from collections import OrderedDict, deque
from enum import Enum, auto

# The RFC lets an endpoint forget. A frame on a forgotten stream is ignored, which is always safe.
MAX_REMEMBERED = 256


class Closure(Enum):
    OURS = auto()  # we reset it, so the peer's frames may still be on their way
    PEER_ENDED = auto()
    PEER_RESET = auto()
    SKIPPED = auto()  # the peer opened a higher one instead


class ClosedStreams:
    """Envoy's calls nearly all end with a reset of ours, and those need no record."""

    def __init__(self) -> None:
        self._by_peer: OrderedDict[int, Closure] = OrderedDict()
        self._skipped: deque[range] = deque(maxlen=MAX_REMEMBERED)

    def note(self, stream_id: int, closure: Closure) -> None:
        if closure is Closure.OURS:
            self._by_peer.pop(stream_id, None)
            return
        self._by_peer[stream_id] = closure
        if len(self._by_peer) > MAX_REMEMBERED:
            self._by_peer.popitem(last=False)

    def skip(self, stream_ids: range) -> None:
        self._skipped.append(stream_ids)

    def closure_of(self, stream_id: int) -> Closure:
        if any(stream_id in skipped for skipped in self._skipped):
            return Closure.SKIPPED
        return self._by_peer.get(stream_id, Closure.OURS)
