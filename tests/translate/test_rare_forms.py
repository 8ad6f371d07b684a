"""Rare forms of tools, text and state strand no conversation."""

import json

import pytest
import yaml
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from payload_processor import ToolCallDelta
from payload_processor.testing import BackendReply, Harness
from tests.translate.backends import backend_config, chunk, dropped, sse, translate
from tests.translate.fleet import (
    FLEET,
    PATHS,
    SCHEMA,
    answering,
    assert_accepted,
    calling,
    fleet,
    in_api,
    passes_through,
    request_in,
    said,
    user,
    whole,
)
from tests.translate.sent import read_sent
from tests.translate.wires import call

BROKEN = BackendReply({"error": "only the request matters"}, status=400)
HI = {"role": "user", "content": "Hi"}
GRAMMAR = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "SELECT .+"}}
SQL = {"type": "custom", "custom": {"name": "run.sql", "format": GRAMMAR}}
WEATHER = {"name": "weather", "parameters": SCHEMA}
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
COUNT = "/v1/messages/count_tokens"


@pytest.fixture(scope="module")
def gateway():
    with Harness(fleet()) as harness:
        yield harness


def claude_calls(*deltas):
    return BackendReply.saying(*deltas, path=PATHS["messages"])


def chat_choice(result):
    """As OpenAI's SDK types it."""
    return ChatCompletion.model_validate(whole("chat", result)).choices[0]


@pytest.mark.parametrize("name", FLEET)
def test_custom_calls_and_functions_in_a_history_reach_every_model(gateway, name):
    custom = {"id": "abcdefghi", "type": "custom", "custom": {"name": "run.sql", "input": 'SELECT "a"'}}
    legacy = {"role": "assistant", "content": None, "function_call": {"name": "weather", "arguments": '{"n":1}'}}
    messages = [HI, {"role": "assistant", "tool_calls": [custom]}, *in_api("chat", [answering("abcdefghi", "One")])]
    for answer in ("Two", "Three"):
        messages += [legacy, {"role": "function", "name": "weather", "content": answer}]
    choice = {"type": "custom", "custom": {"name": "run.sql"}}
    body = {"model": name, "messages": messages, "tools": [SQL], "functions": [WEATHER], "tool_choice": choice}
    request = gateway.send(body, BROKEN).upstream
    if passes_through(name, "chat", request):
        assert request.body["messages"][3:] == messages[3:]
        return
    assert_accepted(name, "chat", request)
    sent, raw = read_sent(request), request.raw.decode()
    arguments = [one[2] for turn in sent.turns for one in turn.calls]
    assert [json.loads(one) if isinstance(one, str) else one for one in arguments] == [
        {"input": 'SELECT "a"'},
        *[{"n": 1}] * 2,
    ]
    assert sum(len(turn.results) for turn in sent.turns) == 3
    assert "No result was recorded" not in raw
    assert all(text in raw for text in ("One", "Two", "Three", "SELECT .+"))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("arguments", ['{"input": "SELECT \\"\\u00e9\\""}', '{"query": "SELECT \\"é\\""}'])
def test_a_custom_tool_is_called_with_raw_text(gateway, stream, arguments):
    body = {"model": "anthropic", "messages": [HI], "tools": [SQL, {"function": WEATHER}], "stream": stream}
    name = read_sent(gateway.send(body, BROKEN).upstream).tools[0]
    pieces = [ToolCallDelta("", id="a", name=name), *map(ToolCallDelta, arguments)]
    result = gateway.send(body, claude_calls('"tool_calls"', *pieces, ToolCallDelta("{}", 1, id="b", name="weather")))
    choice = chat_choice(result)
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", '"tool_calls"')
    assert [one.to_dict() for one in choice.message.tool_calls] == [
        {"id": "a", "type": "custom", "custom": {"name": "run.sql", "input": 'SELECT "é"'}},
        call("b", "weather"),
    ]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_of_functions_gets_one_function_call(gateway, stream):
    body = {"model": "anthropic-old", "messages": [HI], "functions": [WEATHER], "function_call": {"name": "weather"}}
    deltas = [ToolCallDelta('{"n":', id="a", name="weather"), ToolCallDelta("1}")]
    result = gateway.send(body | {"stream": stream}, claude_calls(*deltas, ToolCallDelta("{}", 1, id="b", name="f")))
    assert result.upstream.body["tool_choice"] == {"type": "tool", "name": "weather", "disable_parallel_tool_use": True}
    choice = chat_choice(result)
    if stream:
        state = ChatCompletionStreamState()
        for line in result.raw.decode().split("\n\n")[:-2]:
            state.handle_chunk(ChatCompletionChunk.model_validate_json(line.removeprefix("data: ")))
        choice = state.get_final_completion().choices[0]
    assert (choice.finish_reason, choice.message.tool_calls, dropped(result)) == ("function_call", None, set())
    assert choice.message.function_call.to_dict() == {"name": "weather", "arguments": '{"n":1}'}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"functions": [{}]}, "functions[0].name is required"),
        ({"functions": [WEATHER], "function_call": "always"}, "function_call must be"),
        ({"tools": [{"type": "custom"}]}, "tools[0].custom.name is required"),
    ],
)
def test_a_bad_tool_of_those_forms_is_named(gateway, fields, words):
    result = gateway.send({"model": "anthropic", "messages": [HI], **fields})
    assert (result.status, words in result.error) == (400, True)


@pytest.mark.parametrize("name", FLEET)
def test_anthropics_own_tools_are_dropped_unless_the_reply_depends_on_them(gateway, name):
    body = request_in("messages", name, [user("Hi")])
    body["tools"].append(SEARCH)
    result = gateway.send(body, BROKEN, path=PATHS["messages"])
    if passes_through(name, "messages", result.upstream):
        assert SEARCH in result.upstream.body["tools"]
        return
    assert_accepted(name, "messages", result.upstream)
    assert (read_sent(result.upstream).tools, dropped(result)) == (["weather"], {"tools.web_search"})
    for fields in ({"tool_choice": {"type": "tool", "name": "web_search"}}, {"tools": [SEARCH]}):
        refused = gateway.send(body | fields, path=PATHS["messages"])
        assert (refused.status, "web_search_20250305" in refused.error) == (400, True)
        counted = gateway.send(body | fields, BackendReply({}), path=COUNT)
        assert (counted.status, counted.body["input_tokens"] > 0) == (200, True)


def test_a_strict_backend_refuses_what_it_would_drop_or_mend(harness):
    gateway, body = harness(fleet(strict=True)), request_in("messages", "gemini", [user("cut \ud83d")])
    result = gateway.send(json.dumps(body | {"tools": [*body["tools"], SEARCH]}).encode(), path=PATHS["messages"])
    assert (result.status, "tools.web_search, messages.lone_surrogate" in result.error) == (400, True)


@pytest.mark.parametrize("api", PATHS)
@pytest.mark.parametrize("name", FLEET)
def test_half_of_a_character_is_replaced(gateway, name, api):
    turns = [user("\ude00 é😀 \\ud83d"), calling("a"), answering("a", "cut \ud83d\ud83d.")]
    result = gateway.send(json.dumps(request_in(api, name, turns)).encode(), BROKEN, path=PATHS[api])
    sent = json.dumps(result.upstream.body, ensure_ascii=False).encode().decode()
    assert "\ufffd é😀 \\\\ud83d" in sent
    assert "cut \ufffd\ufffd." in sent
    assert "messages.lone_surrogate" in dropped(result)


def test_a_body_that_only_looks_cut_keeps_its_bytes(harness):
    raw = json.dumps({"model": "m", "seed": 10**30, "messages": [{"role": "user", "content": "😀 \\ud83d"}]}).encode()
    result = harness(translate(backend_config())).send(raw, BROKEN)
    assert (result.upstream.raw, dropped(result)) == (raw, set())


@pytest.mark.parametrize("api", ["messages", "responses"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("thought", "state"), [("reasoning_text", "reasoning_opaque"), ("reasoning_content", "encrypted_content")]
)
def test_a_compatible_server_gets_its_state_back(gateway, api, stream, thought, state):
    made = call("c", "weather", provider_specific_fields={"thought_signature": "c2ln"})
    deltas = [{thought: "Hm, "}, {thought: "yes."}, {state: "b3BhcXVl", "tool_calls": [{**made, "index": 0}]}]
    message = {thought: "Hm, yes.", state: "b3BhcXVl", "tool_calls": [made]}
    frames = sse(*map(chunk, deltas), chunk({}, "tool_calls"), "[DONE]")
    reply = BackendReply(frames if stream else {"choices": [{"message": message, "finish_reason": "tool_calls"}]})
    body = request_in(api, "compatible", [user("Hi")], stream=stream)
    turns, [(id, _)] = said(api, gateway.send(body, reply, path=PATHS[api]))
    body["input" if api == "responses" else "messages"] += [*turns, *in_api(api, [answering(id)])]
    assert gateway.send(body, BROKEN, path=PATHS[api]).upstream.body["messages"][1] == {"role": "assistant", **message}
    elsewhere = gateway.send(body | {"model": "openai"}, BROKEN, path=PATHS[api]).upstream.raw
    assert (b"b3BhcXVl" in elsewhere, b"c2ln" in elsewhere) == (False, False)


@pytest.mark.parametrize(("model", "lost"), [("acme-2.9", set()), ("acme-2.10", {"seed"})])
def test_an_unquoted_version_keeps_its_spelling(tmp_path, model, lost):
    config = translate(backend_config(modelRules=[{"since": "VERSION", "refuses": ["seed"]}]))
    (path := tmp_path / "config.yaml").write_text(yaml.safe_dump(config).replace("VERSION", "2.10"))
    with Harness(path) as gateway:
        assert dropped(gateway.send({"model": model, "messages": [HI], "seed": 1}, BROKEN)) == lost
