import hpack
from h2.settings import SettingCodes
from hypothesis import given
from hypothesis import strategies as st

from payload_processor.server.transports.direct import frames
from payload_processor.server.transports.direct.headers import RequestReader
from tests.direct.wire import Client, Server, call_headers, check_any_input, message

BLOCK = hpack.Encoder().encode(call_headers())
STREAMS = st.sampled_from([1, 3, 5])
BODIES = st.sampled_from([b"wait", b"last", b"crash"]) | st.binary(max_size=20)
FRAMES = st.one_of(
    STREAMS.map(lambda stream: frames.frame(frames.HEADERS, frames.END_HEADERS, stream, BLOCK)),
    st.builds(frames.frame, st.just(frames.DATA), st.sampled_from([0, 0, 1]), STREAMS, BODIES.map(message)),
    st.builds(frames.window_update, STREAMS, st.integers(0, 2**32 - 1)),
    st.builds(frames.frame, st.integers(0, 10), st.integers(0, 255), st.integers(0, 5), st.binary(max_size=12)),
)


@given(sent=st.lists(FRAMES, max_size=12), noise=st.binary(max_size=20), cut=st.integers(1, 40))
def test_any_input_is_survived_and_read_boundaries_do_not_matter(loop, sent, noise, cut):
    opened = b"".join(frames.frame(frames.HEADERS, frames.END_HEADERS, stream, BLOCK) for stream in (1, 3))
    data = opened + b"".join(sent) + noise
    assert check_any_input(loop, data, cut) == check_any_input(loop, data, 2**20)


@given(
    calls=st.lists(st.lists(st.just(b"wait") | st.binary(max_size=60), max_size=5), min_size=1, max_size=4),
    window=st.sampled_from([7, 64, 65535]),
    cut=st.integers(1, 100),
    random=st.randoms(use_true_random=False),
)
def test_interleaved_calls_get_their_own_replies_whatever_the_framing(loop, calls, window, cut, random):
    server = Server(loop)
    server.gate.set()
    client = Client(server, {SettingCodes.INITIAL_WINDOW_SIZE: window})
    bodies = {client.open(): call for call in calls}
    unsent = {stream: b"".join(map(message, call)) for stream, call in bodies.items()}
    while unsent:
        stream, size = random.choice(list(unsent)), random.randint(1, 80)
        data = unsent.pop(stream)
        padding = random.choice([None, None, 0, 9])
        client.h2.send_data(stream, data[:size], end_stream=len(data) <= size, pad_length=padding)
        if data[size:]:
            unsent[stream] = data[size:]
    client.exchange(cut)
    for _ in range(sum(map(len, calls))):  # each suspension takes turns of the loop that send nothing
        client.exchange()
    assert {stream: client.replies(stream) for stream in bodies} == bodies
    assert {client.status(stream) for stream in bodies} == {"0"}


@given(steps=st.lists(st.sampled_from(["/a", "/b", "/c", 0, 120, 4096]), max_size=40))
def test_remembered_header_blocks_never_outlive_the_table_that_gave_them_meaning(steps):
    encoder, reader = hpack.Encoder(), RequestReader()
    for step in steps:
        if isinstance(step, int):
            encoder.header_table_size = step
            step = "/"
        assert reader.read(encoder.encode([(":path", step)])).path == step.encode()


def test_a_repeated_block_is_not_decoded_again(monkeypatch):
    encoder, reader = hpack.Encoder(), RequestReader()
    for _ in range(2):
        reader.read(encoder.encode(call_headers()))
    monkeypatch.delattr(hpack.Decoder, "decode")
    assert reader.read(encoder.encode(call_headers()))[:2] == (b"/echo", None)
