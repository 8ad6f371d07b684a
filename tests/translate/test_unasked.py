"""What works without an option: Claude's cache, what providers refuse, and the provider's own ending."""

import json

import pytest

from payload_processor import ReasoningDelta
from payload_processor.api.encoding.compression import PIECE_BYTES, CompressionError, Inflater, zstd
from payload_processor.testing import BackendReply, Harness
from tests.dialects.clients import read
from tests.translate.backends import backend_config, chunk, dropped, sse, translate
from tests.translate.fleet import PATHS, answering, assert_accepted, assistant, calling, fleet, request_in, system, user

on_every_api = pytest.mark.parametrize("api", PATHS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
LONG = "word " * 1000


@pytest.fixture(scope="module")
def gateway():
    with Harness(fleet()) as harness:
        yield harness


def ask(gateway, api, model, reply=None, headers=(), **fields):
    body = request_in(api, model, [user("Hi")], ()) | fields
    return gateway.send(body, reply, path=PATHS[api], headers=headers)


def markers(request):
    return request.raw.count(b'"cache_control"') + request.raw.count(b'"cachePoint"')


@pytest.mark.parametrize("api", ["chat", "responses"])
@pytest.mark.parametrize("model", ["anthropic", "vertex-claude", "bedrock"])
@pytest.mark.parametrize(
    ("turns", "tools", "count"),
    [
        ([system("Be kind."), user("Hi"), calling("a"), answering("a")], ["weather"], 3),
        ([system(LONG), user("Hi")], ["weather"], 2),
        ([user(LONG), assistant("Yes."), user("Why?")], [], 2),
        ([system(LONG), user("Hi")], [], 1),
        ([system("Be kind."), user(LONG)], [], 0),
        ([system("Be kind."), user("Hi")], ["weather"], 0),
    ],
)
def test_what_will_be_sent_again_is_marked_for_claudes_cache(gateway, api, model, turns, tools, count):
    result = gateway.send(request_in(api, model, turns, tools), BackendReply("", 503), path=PATHS[api])
    assert_accepted(model, api, result.upstream)
    assert (markers(result.upstream), dropped(result)) == (count, set())


def test_a_client_that_can_mark_decides_for_itself(gateway):
    turns = [user(LONG), calling("a"), answering("a")]
    assert markers(gateway.send(request_in("messages", "bedrock", turns), path=PATHS["messages"]).upstream) == 0
    body = request_in("chat", "anthropic", turns)
    body["tools"][0]["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    assert markers(gateway.send(body).upstream) == 1


def tool_schema(gateway, api, model, schema):
    body = request_in(api, model, [user("Hi")])
    tool = body["tools"][0].get("function") or body["tools"][0]
    tool["input_schema" if api == "messages" else "parameters"] = schema
    sent = gateway.send(body, path=PATHS[api]).upstream.body["tools"][0]
    return sent.get("function", sent)["parameters"]


@on_every_api
@pytest.mark.parametrize("model", ["openai", "azure"])
def test_a_schema_that_openai_would_refuse(gateway, api, model):
    refused = [r"^[^\p{Cc}]{1,40}$", r"(?<year>\d+)", r"\u{1F600}", r"[\w-.]+", r"[^]*"]
    taken = [r"^(?!__)\d-\d\\p$", r"(?<=a)[\w-]"]
    properties = {pattern: {"type": "array", "items": {"pattern": pattern}} for pattern in (*refused, *taken)}
    sent = tool_schema(
        gateway, api, model, {"type": "object", "properties": properties | {"pattern": {"type": "array"}}}
    )
    for pattern in refused:
        assert sent["properties"][pattern]["items"] == {
            "description": f'Must also satisfy: {{"pattern":{json.dumps(pattern)}}}'
        }
    assert all(sent["properties"][pattern] == properties[pattern] for pattern in taken)
    assert sent["properties"]["pattern"] == {"type": "array", "items": {}}


def test_vertex_gets_only_the_betas_that_it_takes(gateway):
    betas = "prompt-caching-scope-2026-01-05, context-1m-2025-08-07,advanced-tool-use-2025-11-20,fast-mode-2026-02-01"
    block = {"type": "text", "text": "Be kind.", "cache_control": {"type": "ephemeral", "scope": "global"}}
    result = ask(
        gateway,
        "messages",
        "vertex-claude",
        BackendReply("", 503),
        {"anthropic-beta": betas},
        system=[block],
        speed="fast",
    )
    sent = result.upstream
    assert sent.headers["anthropic-beta"] == "context-1m-2025-08-07,tool-search-tool-2025-10-19"
    assert (sent.body["system"][0]["cache_control"], "speed" in sent.body) == ({"type": "ephemeral"}, False)
    assert dropped(result) == {"anthropic-beta", "speed"}
    mcp = {"anthropic-beta": "mcp-client-2025-11-20"}
    assert "anthropic-beta" not in ask(gateway, "messages", "vertex-claude", headers=mcp).upstream.headers
    assert ask(gateway, "messages", "vertex-claude", headers=mcp, mcp_servers=[{"name": "s"}]).status == 400
    assert (
        ask(gateway, "messages", "anthropic", headers=mcp).upstream.headers["anthropic-beta"] == mcp["anthropic-beta"]
    )


def test_a_request_in_zstd(gateway):
    def send(raw):
        return gateway.send(raw, path=PATHS["responses"], headers={"content-encoding": "zstd"})

    raw = json.dumps({"model": "anthropic", "input": LONG * 200}).encode()
    packed = zstd.compress(raw[:9]) + zstd.compress(raw[9:])
    assert send(packed).upstream.body["messages"][0]["content"][0]["text"] == LONG * 200
    assert [send(one).status for one in (packed[:-1], b"no zstd", zstd.compress(b" " * 2**27))] == [400, 400, 413]


def test_zstd_comes_a_piece_at_a_time():
    inflater = Inflater("zstd")
    pieces = [piece for byte in zstd.compress(b"a" * 2**20) for piece in inflater.feed(bytes([byte]))]
    inflater.end()
    assert (b"".join(pieces), max(map(len, pieces)) <= PIECE_BYTES) == (b"a" * 2**20, True)
    with pytest.raises(CompressionError, match="too many"):
        list(inflater.feed(zstd.compress(b"") * 20000))


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("ollama", {"error": "the input length exceeds the context length"}),
        ("compatible", {"error": {"message": "Too much.", "type": "too_many_prompt_tokens", "code": 400}}),
    ],
)
def test_a_prompt_that_is_too_long_is_an_overflow(gateway, model, error):
    result = ask(gateway, "chat", model, BackendReply(error, 400))
    assert result.body["error"]["code"] == "context_length_exceeded"
    assert model != "ollama" or (result.upstream.body["truncate"], result.upstream.body["shift"]) == (False, False)


@streamed_or_not
@pytest.mark.parametrize("api", ["messages", "responses"])
@pytest.mark.parametrize("reasons", [("tool_calls", "max_output_tokens"), ("stop", "MAX_TOKENS"), ("MAX_TOKENS", None)])
def test_a_call_that_the_limit_cut_short(gateway, api, stream, reasons):
    call = {"index": 0, "id": "a", "type": "function", "function": {"name": "f", "arguments": '{"x":"ab'}}
    ending = dict(zip(("finish_reason", "native_finish_reason"), reasons, strict=True))
    frames = [chunk({"tool_calls": [call]}), {**chunk({}), "choices": [{"delta": {}, **ending}]}, chunk({}, "stop")]
    whole = {"model": "m", "choices": [{"message": {"tool_calls": [call]}, **ending}]}
    result = ask(gateway, api, "compatible", BackendReply(sse(*frames, "[DONE]") if stream else whole), stream=stream)
    assert (result.status, result.reply.finish_reason) == (200, "length")
    assert b'"status":"completed"' not in result.raw


def events(*bodies):
    return BackendReply("".join(f"event: {body['type']}\ndata: {json.dumps(body)}\n\n" for body in bodies))


def message(*texts):
    return {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": text} for text in texts]}


def completed(*items):
    return {"type": "response.completed", "response": {"model": "m", "status": "completed", "output": [*items]}}


@pytest.mark.parametrize("api", ["chat", "messages"])
@pytest.mark.parametrize(
    ("place", "texts"), [((0, 1), ["Hi"]), ((0, 1), ["Hi there"]), ((1, 0), ["Hi"]), ((0, 0), ["Hi", "Hi"])]
)
def test_a_text_that_moves_within_its_reply_comes_once(gateway, api, place, texts):
    delta = {"type": "response.output_text.delta", "output_index": place[0], "content_index": place[1], "delta": "Hi"}
    done = {"type": "response.output_item.done", "output_index": 0, "item": message(*texts)}
    result = ask(gateway, api, "azure", events(delta, done, completed(message(*texts))), stream=True)
    assert read(PATHS[api], result.raw).text == "".join(texts)


@streamed_or_not
@pytest.mark.parametrize("api", ["chat", "messages"])
def test_a_call_that_the_backend_has_made_is_not_the_clients(gateway, api, stream):
    call = {"type": "mcp_call", "id": "mcp_1", "name": "f", "arguments": "{}", "output": "7", "status": "completed"}
    added = {"type": "response.output_item.added", "output_index": 0, "item": {**call, "arguments": ""}}
    delta = {"type": "response.mcp_call_arguments.delta", "output_index": 0, "delta": "{}"}
    last = completed(call, message("Seven."))
    result = ask(
        gateway, api, "azure", events(added, delta, last) if stream else BackendReply(last["response"]), stream=stream
    )
    seen = read(PATHS[api], result.raw)
    assert (seen.text, seen.calls, seen.finish) == ("Seven.", [], "stop")


def test_unsigned_thinking_ends_with_an_empty_signature(gateway):
    reply = BackendReply.saying(ReasoningDelta("Hm."), "Hi", stream=True)
    raw = ask(gateway, "messages", "compatible", reply, stream=True).raw
    assert (
        raw.index(b"Hm.") < raw.index(b'{"type":"signature_delta","signature":""}') < raw.index(b"content_block_stop")
    )


def test_functions_outside_the_list_of_tools_are_mended_too(gateway):
    function = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"pattern": r"\p{L}"}}}}
    namespace = {"type": "namespace", "name": "n", "description": "", "tools": [{"type": "function", **function}]}
    for sent in (
        ask(gateway, "responses", "azure", tools=[namespace]),
        ask(gateway, "chat", "openai", functions=[function]),
    ):
        assert b'{"a":{"description":"Must also satisfy' in sent.upstream.raw


def test_a_text_that_moves_is_masked_in_both_places(harness):
    text = "Write to ada.lovelace@corp.example.org now."
    added = {"type": "response.output_item.added", "output_index": 0, "item": message()}
    delta = {"type": "response.output_text.delta", "output_index": 0, "content_index": 1, "delta": text}
    done = {"type": "response.output_item.done", "output_index": 0, "item": message(text)}
    masking = {"type": "redact-pii", "parameters": {"directions": ["response"]}}
    gateway = harness(translate(backend_config(), before=[masking]))
    result = ask(gateway, "responses", "m", events(added, delta, done, completed(message(text))), stream=True)
    assert (result.text.count("Write to"), b"lovelace" in result.raw) == (1, False)
