"""What plugin authors write without reading the manual must work, or say why not."""

import asyncio
import enum
import gzip

import pytest

from payload_processor import Answer, Completed, Delta, PartEnded, Reject
from payload_processor.testing import BackendReply, ConfigError
from tests.support import chat

WHOLE = BackendReply.saying("a", stream=False)


def config(*types, **sections):
    names = [kind.__name__ if isinstance(kind, type) else kind for kind in types]
    module = {True: __name__, False: "tests.support.plugins"}
    return {"plugins": [{"name": name, "type": f"{module[name in globals()]}:{name}"} for name in names], **sections}


class PeeksEarly:
    def process_response_headers(self, state, response):
        assert response.body == {} and response.raw == b""


@pytest.mark.parametrize("guard", ["UpperBody", "DenyEvents"])
def test_looking_at_the_body_before_it_has_come_blinds_no_guard(harness, guard):
    raw = BackendReply.saying("forbidden", stream=False).raw
    gateway = harness(config(guard, PeeksEarly))
    assert gateway.send(chat(), BackendReply(raw)).status == 403
    assert gateway.send(chat(), BackendReply(gzip.compress(raw), headers={"content-encoding": "gzip"})).status == 403


class ReplacesEarly:
    def process_response_headers(self, state, response):
        response.body = {"x": 1}


def test_replacing_a_body_that_is_not_buffered_changes_nothing_and_is_counted(harness):
    gateway = harness(config(ReplacesEarly))
    assert gateway.send(chat(), BackendReply.saying("a")).is_stream
    assert gateway.metric("payload_processor_lost_changes_total", target="response_body") == 1


def test_observers_lose_no_bytes_of_an_event_that_is_not_utf8(harness):
    reply = BackendReply(b"data: \xff\n\ndata: [DONE]\n\n")
    assert harness(config("ObserveEvents")).send(chat(), reply, cuts=[9]).raw == reply.raw


class Signs:
    def process_request(self, state, request):
        request.headers.add("x-signed", "1")

    def process_response(self, state, response):
        response.texts()[0].value += "!"

    def post_process(self, state, response):
        response.texts()[0].value += "."


@pytest.mark.parametrize(
    "sections",
    [
        {"preProcessing": ["Signs"]},
        {"postProcessing": ["Signs"]},
        {"profiles": [{"name": "p", "plugins": ["Signs"]}], "postProcessing": ["Signs"]},
    ],
)
def test_each_hook_runs_once_wherever_its_plugin_is_listed(harness, sections):
    result = harness(config(Signs, **sections)).send(chat(), WHOLE)
    assert (result.upstream.headers["x-signed"], result.text) == ("1", "a!.")


def test_a_hook_that_can_never_run_is_warned_of(harness, caplog):
    harness(config(Signs, profiles=[{"name": "p", "plugins": {"request": ["Signs"]}}]))
    assert '"Signs" is not listed where process_response and post_process would run' in caplog.text


class Returns:
    def process_request(self, state, request):
        return {"reject": Reject(403, "No."), "copy": {**request.body}, "same": request.body}[request.model]


@pytest.mark.parametrize(("model", "status"), [("reject", 403), ("copy", 500), ("same", 200)])
def test_what_a_request_hook_returns_is_not_ignored(harness, model, status):
    assert harness(config(Returns)).send(chat(model=model), WHOLE).status == status


class Misnamed:
    def process_response_body(self, state, response): ...


def test_a_method_that_looks_like_a_hook_is_an_error(harness):
    with pytest.raises(ConfigError, match="process_response_body is not a hook"):
        harness(config(Misnamed))


class EditsHeaders:
    def process_request(self, state, request):
        if request.model == "host":
            request.headers["host"] = "elsewhere"
        else:
            request.headers = {"x-only": "this"}


def test_headers_can_be_replaced_but_envoys_own_stay(harness):
    gateway = harness(config(EditsHeaders))
    sent = gateway.send(chat(), headers={"authorization": "x"}).upstream.headers
    assert sorted(sent) == [":authority", ":method", ":path", "x-only"]
    assert gateway.send(chat(model="host")).error == "Envoy does not let a plugin set host."


class Stops:
    def process_response_event(self, state, response, event):
        if isinstance(event, Delta) and event.text == "stop":
            return [Completed({0: "length"})]
        if isinstance(event, Delta) and event.text == "answer":
            raise Answer("Too late.")
        state.metadata["usage"] = response.usage or (object() if state.request.model == "bad" else None)
        return None


class HoldsAll:
    def process_response_event(self, state, response, event):
        if isinstance(event, Delta):
            state[self] = state.get(self, "") + event.text
            return []
        return [event.delta(state.pop(self, "")), event] if isinstance(event, PartEnded) else None


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_ending_a_reply_early_keeps_what_later_hooks_hold(harness, path):
    result = harness(config(HoldsAll, Stops)).replay(
        chat(), BackendReply.saying("a", "stop", "b", path=path), path=path
    )
    assert (result.text, result.reply.finish_reason, result.error) == ("a", "length", None)


def test_an_answer_in_mid_stream_is_an_error_however_the_bytes_are_cut(harness):
    result = harness(config(Stops)).replay(chat(), BackendReply.saying("a", "answer"))
    assert (result.text, result.error) == ("a", "A plugin answered after the response had begun.")


def test_metadata_that_is_not_json_is_counted_and_spares_the_reply(harness):
    gateway = harness(config(Stops))
    assert gateway.send(chat(model="bad"), BackendReply.saying("a")).text == "a"
    assert gateway.metric("payload_processor_lost_changes_total", target="metadata") == 1


def test_a_client_that_leaves_at_the_end_marker_has_not_aborted(harness):
    reply = BackendReply.saying("a")
    assert harness(config("CountOutcomes")).send(chat(), reply, abort_after=len(reply.raw)).outcome.kind == "completed"


class Careless:
    def process_response_chunk(self, state, response, chunk, is_final):
        return chunk.replace("NAME", state.request.body["user"])

    def on_finish(self, state, outcome):
        raise asyncio.CancelledError


def test_a_clients_lone_surrogate_in_a_chunk_and_a_cancelled_observer_harm_nothing_else(harness):
    gateway = harness(config("CountOutcomes", Careless))
    assert gateway.send(b'{"user": "\\ud83d"}', BackendReply.saying("NAME")).text == "\ufffd"
    assert len(gateway.plugin("CountOutcomes").outcomes) == 1


class NamesMetadata:
    NAMES = (enum.Enum("Key", {"TEAM": "squad"}, type=str).TEAM, "squad", 1, True, None)

    def process_request(self, state, request):
        state.metadata[self.NAMES[request.body["seed"]]] = "blue"


def test_a_metadata_name_that_is_no_plain_string_is_spelled_as_in_json(harness):
    gateway = harness(config(NamesMetadata))
    sent = [gateway.send(chat(seed=number), WHOLE).metadata for number in range(5)]
    assert sent == [{name: "blue"} for name in ("squad", "squad", "1", "true", "null")]
