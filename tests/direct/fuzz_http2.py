"""Coverage-guided fuzzing of the direct transport's parser: python fuzz_http2.py -max_total_time=60"""

import asyncio
import logging
import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parents[2]))
with atheris.instrument_imports(include=["payload_processor.server.transports.direct", "hpack"]):
    import hpack

    from payload_processor.server.transports.direct import frames
    from tests.direct.wire import call_headers, check_any_input, message

LOOP = asyncio.new_event_loop()
BLOCK = hpack.Encoder().encode(call_headers())
COMMANDS = (b"wait", b"last", b"crash")


def payload_of(kind, source):
    """Often a plausible one, as random bytes would seldom get past the first frame."""
    choice, noise = source.ConsumeIntInRange(0, 3), source.ConsumeBytes(source.ConsumeIntInRange(0, 24))
    if kind == frames.HEADERS and choice:
        return BLOCK
    if kind == frames.DATA and choice:
        return message(noise if choice > 1 else source.PickValueInList(list(COMMANDS)))
    return noise


def one_input(data):
    source = atheris.FuzzedDataProvider(data)
    cut, wire = source.ConsumeIntInRange(1, 255), b""
    for _ in range(source.ConsumeIntInRange(0, 24)):
        kind, flags, stream = (source.ConsumeIntInRange(0, most) for most in (10, 255, 7))
        wire += frames.frame(kind, flags, stream, payload_of(kind, source))
    wire += source.ConsumeBytes(source.remaining_bytes())
    assert check_any_input(LOOP, wire, cut) == check_any_input(LOOP, wire, 2**20)


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()
