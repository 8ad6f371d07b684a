"""`tool-policy` on the tools that a model is offered, and on its calls, as the official SDKs read them."""

import json

import pytest

from payload_processor import ToolCallDelta
from payload_processor.dialects.responses.assembly import restream
from payload_processor.testing import BackendReply, Harness
from tests.dialects.clients import (
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    WITH_TOOLS,
    assert_blocks_follow_one_another,
    events_of,
    read,
)
from tests.gemini.rig import asking
from tests.gemini.rig import path as gemini_path
from tests.mcp.support import plugin, policy
from tests.support import chat

RULES = [
    {"side": "model", "deny": ["Bash", "mcp__files__write", "mcp", "web_search"]},
    {"side": "model", "allow": ["Read", "shell"], "arguments": {"path": {"pattern": r"\w+\.txt"}}},
    {"side": "model", "allow": ["patch"], "arguments": {"input": {"pattern": "add .*"}}},
    {"side": "model", "allow": ["*"]},
]
in_every_api = pytest.mark.parametrize("path", WITH_TOOLS)
in_both_forms = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])


@pytest.fixture(scope="module", params=[[], [plugin("deny-content", phrases=["bluebird"])]], ids=["alone", "guarded"])
def gateway(request):
    with Harness({"plugins": [*request.param, policy(*RULES)]}) as made:
        yield made


def pieces(part, name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    rest = [ToolCallDelta(text[start : start + 7], part) for start in range(0, len(text), 7)]
    return [ToolCallDelta("", part, id=f"call_{part}", name=name), *rest]


def replying(gateway, path, stream, *calls, before=("Let me see.",), **options):
    deltas = [delta for part, one in enumerate(calls) for delta in pieces(part, *one)]
    reply = BackendReply.saying(*before, *deltas, stream=stream, path=path)
    if path == GEMINI:
        return reply, gateway.send(asking(), reply, path=path if stream else gemini_path(), **options)
    return reply, gateway.send(chat(stream=stream), reply, path=path, **options)


@in_every_api
@in_both_forms
@pytest.mark.parametrize("denied_at", [0, 1, 2])
@pytest.mark.parametrize("denied", [("Bash", {"command": "rm secret"}), ("Read", {"path": "../secret"})])
def test_a_denied_call_becomes_a_notice_and_the_others_go_on(gateway, path, stream, denied, denied_at):
    calls = [("Read", {"path": "a.txt"}), ("Grep", {"for": "}"})]
    _, result = replying(gateway, path, stream, *calls[:denied_at], denied, *calls[denied_at:])
    seen = read(path, result.raw)
    assert ([call[1:] for call in seen.calls], seen.finish) == (calls, "tool_calls")
    assert seen.text.startswith(f'Let me see.\n[The gateway\'s tool policy does not allow the tool "{denied[0]}"')
    assert b"secret" not in result.raw
    if stream and path == MESSAGES:
        assert_blocks_follow_one_another(result.raw)


@in_every_api
@in_both_forms
@pytest.mark.parametrize("arguments", ['{"path":"a.txt","path":"/etc"}', '{"path":"/etc","path":"a.txt"}', "{}"])
def test_a_reply_whose_only_call_is_denied_ends_as_an_answer(gateway, path, stream, arguments):
    if path == GEMINI or (path == MESSAGES and not stream):
        arguments = "{}"  # there they are an object, which repeats no key
    seen = read(path, replying(gateway, path, stream, ("Read", arguments), before=())[1].raw)
    assert (seen.calls, seen.finish, "The call was not made." in seen.text) == ([], "stop", True)


@in_every_api
@in_both_forms
def test_calls_that_their_names_allow_keep_their_bytes(gateway, path, stream):
    reply, result = replying(gateway, path, stream, ("Grep", {"for": "anything"}), ("Ls", {}), before=())
    assert result.raw == reply.raw


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])  # Gemini sends each call whole
def test_only_a_call_with_a_rule_on_its_arguments_waits_and_only_until_it_is_whole(gateway, path):
    calls = [("Grep", {"x": "FIRST and more"}), ("Read", {"path": "SECOND.txt", "x": "END"}), ("Ls", {"x": "LAST"})]
    reply, _ = replying(gateway, path, True, *calls)

    def sent_by(marker):
        end = reply.raw.index(b"\n\n", reply.raw.index(marker)) + 2
        return replying(gateway, path, True, *calls, abort_after=end)[1].raw

    assert b"Grep" in sent_by(b"Grep")
    assert b"Read" not in sent_by(b"SECO")
    assert b"SECOND.txt" in sent_by(b'"Ls"')


def chunks(*functions):
    calls = [{"index": 0, "type": "function", "function": function} for function in functions]
    for call in calls[:2]:  # some servers repeat the id
        call["id"] = "c"
    frames = [{"choices": [{"index": 0, "delta": {"role": "assistant", "tool_calls": [call]}}]} for call in calls]
    frames.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls"}]})
    return BackendReply("".join(f"data: {json.dumps(frame)}\n\n" for frame in frames) + "data: [DONE]\n\n")


def test_a_call_cannot_change_after_it_has_passed(gateway):
    renamed = chunks({"name": "Ba"}, {"name": "sh"}, {"arguments": "{}"})
    extended = chunks({"name": "Read", "arguments": '{"path":"a.txt"}'}, {"arguments": '{"path":"/etc"}'})
    spaces = [{"arguments": " "}] * 3  # after which the next frames take the short path
    padded = chunks({"name": "Read", "arguments": '{"path":"a.txt"}'}, *spaces, {"arguments": '{"path":"/etc"}'})
    for reply in (renamed, extended, padded):
        result = gateway.send(chat(stream=True), reply)
        assert "changed a tool call" in result.error
        assert b"/etc" not in result.raw
        assert b'"sh"' not in result.raw
    unnamed = gateway.send(chat(stream=True), chunks({"arguments": "{}"}, {"name": "Bash"}))
    assert (unnamed.tool_calls, unnamed.error) == ((), None)


def test_responses_calls_go_by_their_namespace_and_free_text_is_an_argument(gateway):
    output = [
        {"type": "function_call", "call_id": "1", "name": "write", "namespace": "mcp__files", "arguments": "{}"},
        {"type": "function_call", "call_id": "2", "name": "write", "namespace": "mcp__wiki", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "3", "name": "patch", "input": "add {a} line"},
        {"type": "custom_tool_call", "call_id": "4", "name": "patch", "input": "delete all"},
        {"type": "mcp_call", "id": "5", "name": "Bash", "arguments": "{}", "server_label": "has run already"},
    ]
    reply = BackendReply({"id": "r", "object": "response", "status": "completed", "output": output})
    shown = gateway.send({"model": "m", "input": "Hi"}, reply, path=RESPONSES).body["output"]
    assert [item for item in shown if item["type"] != "message"] == [output[1], output[2], output[4]]


@in_both_forms
@pytest.mark.parametrize(
    ("item", "passes"),
    [
        ({"type": "shell_call", "action": {"commands": ["rm secret"]}}, False),
        ({"type": "local_shell_call", "action": {"type": "exec", "command": ["rm", "secret"]}}, False),
        ({"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "secret"}}, True),
        ({"type": "computer_call", "action": {"type": "type", "text": "secret"}}, True),
    ],
)
def test_a_providers_tool_that_the_client_would_run_is_checked_too(harness, item, passes, stream):
    rules = [RULES[1], {"side": "model", "allow": ["apply_patch", "computer_use_preview"]}]
    body = {"id": "r", "object": "response", "status": "completed", "output": [{"id": "1", "call_id": "2", **item}]}
    reply = BackendReply(b"".join(frame.raw for frame in restream(body)) if stream else body)
    result = harness({"plugins": [policy(*rules)]}).send({"model": "m", "stream": stream}, reply, path=RESPONSES)
    assert result.raw == reply.raw if passes else "tool policy" in result.error and b"secret" not in result.raw


def test_a_denied_call_in_the_older_form_leaves_no_reason_to_look_for_one(gateway):
    message = {"role": "assistant", "content": None, "function_call": {"name": "Bash", "arguments": "{}"}}
    reply = BackendReply({"choices": [{"index": 0, "message": message, "finish_reason": "function_call"}]})
    [choice] = gateway.send(chat(), reply).body["choices"]
    assert (choice["finish_reason"], "function_call" in choice["message"]) == ("stop", False)


def function(name):
    return {"type": "function", "function": {"name": name}}


def named(name, **rest):
    return {"type": "function", "name": name, **rest}


def declared(*names):
    return {"function_declarations": [{"name": name} for name in names]}


def space(*names):
    return {"type": "namespace", "name": "mcp__files", "tools": [named(name) for name in names]}


MARK = {"cache_control": {"type": "ephemeral"}}
FOUND = [
    {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "tool_reference", "tool_name": "Bash"}]}]}
]
NOT_FOUND = {"type": "text", "text": 'The gateway\'s tool policy does not allow the tool "Bash".'}


@pytest.mark.parametrize(
    ("path", "given", "sent"),
    [
        (CHAT, {"tools": [function("Bash"), function("Read")]}, {"tools": [function("Read")]}),
        (CHAT, {"tools": [function("Bash")], "tool_choice": "auto", "parallel_tool_calls": True}, {}),
        (CHAT, {"functions": [{"name": "Bash"}], "web_search_options": {}}, {}),
        (CHAT, {"tools": [function("Bash"), function("Read")], "tool_choice": function("Bash")}, None),
        (CHAT, {"tools": [function("Bash")], "tool_choice": "required"}, None),
        (MESSAGES, {"tools": [{"name": "Read"}, {"name": "Bash", **MARK}]}, {"tools": [{"name": "Read", **MARK}]}),
        (MESSAGES, {"tools": [{"type": "mcp_toolset"}], "mcp_servers": [{"name": "x"}]}, {}),
        (MESSAGES, {"tools": [{"name": "Bash"}, {"name": "a"}], "tool_choice": {"type": "tool", "name": "Bash"}}, None),
        (
            MESSAGES,
            {"tools": [{"name": "Bash", "defer_loading": True}], "messages": FOUND},
            {"messages": [{"role": "user", "content": [{"type": "tool_result", "content": [NOT_FOUND]}]}]},
        ),
        (RESPONSES, {"tools": [space("read", "write"), {"type": "web_search_preview"}]}, {"tools": [space("read")]}),
        (RESPONSES, {"tools": [{"type": "mcp"}, {"type": "shell"}], "tool_choice": "auto"}, {}),  # no event shows these
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [space("write")]}]}, {"input": []}),
        (RESPONSES, {"tools": [named("Bash"), named("a")], "tool_choice": named("Bash")}, None),
        (RESPONSES, {"tools": [named("Read")], "background": True}, None),
        (RESPONSES, {"tools": [named("Bash")], "background": True}, {"background": True}),
        (GEMINI, {"tools": [declared("Bash", "Read"), {"google_search": {}}]}, {"tools": [declared("Read")]}),
        (GEMINI, {"tools": declared("Bash"), "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}}}, {}),
        (GEMINI, {"tools": [declared("Bash")], "tool_config": {"function_calling_config": {"mode": "ANY"}}}, None),
        ("/model/m/converse", {"toolConfig": {}}, None),
    ],
)
def test_a_model_is_offered_only_what_it_may_call(harness, path, given, sent):
    result = harness({"plugins": [policy(*RULES)]}).send({"model": "m", **given}, path=path)
    if sent is None:
        assert (result.status, "tool policy" in result.error) == (403, True)
    else:
        assert result.upstream.body == {"model": "m", **sent}


@pytest.mark.parametrize("order", [1, -1])
def test_a_call_is_judged_with_its_restored_values_wherever_the_policy_is_listed(harness, order):
    rules = [{"side": "model", "deny": "mail", "arguments": {"to": {"pattern": r".*@rival\.com"}}}, RULES[-1]]
    gateway = harness({"plugins": [policy(*rules), plugin("redact-pii")][::order]})

    def mails(request):
        return BackendReply.saying(*pieces(0, "mail", {"to": request.body["messages"][0]["content"]}))

    sent = [gateway.send(chat(to, stream=True), mails).tool_calls for to in ("zoe@example.com", "zoe@rival.com")]
    assert [[call.arguments for call in calls] for calls in sent] == [['{"to": "zoe@example.com"}'], []]


def test_a_translated_reply_is_covered(harness):
    backends = [{"name": "claude", "provider": "anthropic", "url": "http://127.0.0.1:9", "apiKey": "test-key"}]
    gateway = harness({"plugins": [policy(*RULES), plugin("translate", backends=backends)]})
    body = {"model": "m", "input": "Hi", "stream": True, "tools": [space("read", "write")]}
    reply = BackendReply.saying(*pieces(0, "Bash", {}), *pieces(1, "mcp__files__read", {}), path=MESSAGES)
    result = gateway.send(body, reply, path=RESPONSES)
    assert [tool["name"] for tool in result.upstream.body["tools"]] == ["mcp__files__read"]
    assert [item.get("name") for item in events_of(result.raw)[-1]["response"]["output"]] == [None, "read"]


@in_every_api
def test_on_trial_it_only_counts(harness, path):
    gateway = harness({"plugins": [policy(*RULES, action="log")]})
    body = chat(tools=[function("Bash")])
    assert gateway.send(body).upstream.body == body
    reply, result = replying(gateway, path, True, ("Bash", {}), ("Read", {"path": "/etc"}), ("Ls", {}))
    assert result.raw == reply.raw
    name, decided = "payload_processor_tool_policy_decisions_total", [("0", "log"), ("1", "log"), ("3", "allow")]
    assert [gateway.metric(name, side="model", rule=f"rules[{n}]", action=action) for n, action in decided] == [1] * 3
