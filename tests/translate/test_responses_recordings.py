"""Recorded replies of real providers, translated to and from the Responses API, and read by the official clients."""

import json

import pytest

from payload_processor.testing import BackendReply, Harness
from tests.dialects.clients import CHAT, MESSAGES, RESPONSES, read
from tests.support import chat, outside_data
from tests.translate.backends import backend_config, translate

PROVIDERS = ("anthropic", "gemini", "bedrock", "ollama", "cohere", "mistral", "huggingface")


def recordings(name):
    folder = outside_data(name)
    if folder is None:
        reason = f"no {name}/ in the folder that PAYLOAD_PROCESSOR_TEST_DATA names"
        return [pytest.param(None, None, marks=pytest.mark.skip(reason))]
    entries = json.loads((folder / "index.json").read_text())
    return [pytest.param(one, folder / one["file"], id=one["file"]) for one in entries if one["route"] == "chat"]


@pytest.fixture(scope="module")
def play():
    backends = [backend_config(name, name=name, models=[name]) for name in PROVIDERS]
    for name, api in (("openai", "chat"), ("responses", "responses")):
        backends.append(backend_config(name=name, models=[name], options={"apis": [api]}))
    with Harness(translate(*backends)) as harness:

        def play(entry, file, path, body):
            """The results for the recording whole, and cut into pieces."""
            reply = BackendReply(file.read_bytes(), entry["status"], {"content-type": entry["content_type"]})
            body = {**body, "stream": entry["stream"]}
            return [harness.send(body, reply, path=path, cuts=cuts) for cuts in ((), range(7, len(reply.raw), 13))]

        yield play


def assert_client_sees(expect, path, result):
    seen, calls = read(path, result.raw), expect["tool_calls"] or []
    assert (seen.text or None) == expect["text"]
    assert [{"name": name, "arguments": arguments} for _, name, arguments in seen.calls] == calls
    assert len({id for id, _, _ in seen.calls if id}) == len(calls)
    assert seen.finish == (expect["finish_reason"] or ("tool_calls" if calls else "stop"))
    counts = seen.reply.usage.model_dump() if seen.reply.usage else {}
    cached = counts.get("cache_read_input_tokens") or 0
    names = ("prompt_tokens", "completion_tokens") if path == CHAT else ("input_tokens", "output_tokens")
    assert counts.get(names[0], 0) + cached == (expect["prompt_tokens"] or 0)
    assert counts.get(names[1], 0) == (expect["completion_tokens"] or 0)


@pytest.mark.parametrize(("entry", "file"), recordings("recordings"))
def test_a_responses_client(play, entry, file):
    for result in play(entry, file, RESPONSES, {"model": entry["provider"], "input": "Hi"}):
        if entry["status"] == 200:
            assert_client_sees(entry["expect"], RESPONSES, result)
        else:
            as_chat, _ = play(entry, file, CHAT, chat(model=entry["provider"]))
            assert (result.status, result.body["error"]["message"]) == (as_chat.status, as_chat.error)


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
@pytest.mark.parametrize(("entry", "file"), recordings("responses-recordings"))
def test_a_responses_backend(play, entry, file, path):
    usage = {"stream_options": {"include_usage": True}} if path == CHAT and entry["stream"] else {}
    for result in play(entry, file, path, chat(model="responses", max_tokens=99, **usage)):
        assert result.upstream.path == RESPONSES
        assert_client_sees(entry["expect"], path, result)
