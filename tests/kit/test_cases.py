"""`payload-processor test`, as an operator uses it."""

import logging
from xml.etree import ElementTree

import pytest

from payload_processor.cli import main

CONFIG = """\
plugins:
- {type: model-alias, parameters: {aliases: {fast: small}}}
- {type: set-headers, parameters: {request: {set: {x-key: {env: HOME}}}}}
- {name: upper, type: "tests.support.plugins:UpperEvents"}
- {name: deny, type: "tests.support.plugins:DenyEvents"}
"""
CASE = """\
cases:
- name: the case
  request: {body: {model: fast, stream: true, n: 1, stream_options: {include_usage: true}}}
  backend:
    says: [%s, " there"]
    toolCalls: [{name: f, arguments: {x: 1}}]
    usage: {inputTokens: 7, outputTokens: 3}
  expect: %s
"""
RIGHT = """
    profile: default
    upstream: {path: /v1/chat/completions, headers: {x-key: placeholder-for-HOME, x-no: null}, body: {model: small}}
    status: 200
    headers: {content-type: text/event-stream}
    text: HI THERE
    toolCalls: [{name: f, arguments: {x: 1}}]
    finishReason: tool_calls
    usage: {inputTokens: 7}
    lacks: [there]
"""


@pytest.fixture
def run(tmp_path, capsys):
    def run(cases, *flags, config=CONFIG):
        (tmp_path / "config.yaml").write_text(config)
        if cases is not None:
            (tmp_path / "a.cases.yaml").write_bytes(cases if isinstance(cases, bytes) else cases.encode())
        status = main(["test", str(tmp_path), *flags])
        captured = capsys.readouterr()
        return status, captured.out + captured.err

    yield run
    logging.disable(logging.NOTSET)


def test_a_case_that_holds_passes_however_its_file_is_saved(run):
    status, output = run((CASE % ("hi", RIGHT)).replace("\n", "\r\n").encode("utf-8-sig"))
    assert (status, output.splitlines()[-1]) == (0, "1 passed, 0 failed")


@pytest.mark.parametrize(
    ("expect", "says"),
    [
        ("{profile: other}", 'expected: "other"'),
        ("{status: 201}", "actual:   200"),
        ("{text: hi there}", 'actual:   "HI THERE"'),
        ("{upstream: {path: /x}}", "upstream.path:"),
        ("{upstream: {headers: {x-key: null}}}", "upstream.headers.x-key:"),
        ("{upstream: {body: {model: fast}}}", "upstream.body.model:"),
        ("{upstream: {body: {n: true}}}", "upstream.body.n:"),
        ("{upstream: {lacks: [small]}}", "upstream.lacks"),
        ("{upstream: null}", "expected no request"),
        ("{toolCalls: []}", "toolCalls:"),
        ("{finishReason: stop}", "finishReason:"),
        ("{usage: {outputTokens: 4}}", "usage.output"),
        ("{usage: null}", "usage:"),
        ("{metadata: {team: a}}", "metadata.team"),
        ("{contains: [nothing]}", "contains:"),
        ("{rejected: {status: 403}}", "the client got none"),
        ("{}", "a.cases.yaml:8: cases[0].expect: expects nothing"),
        ("{txt: a}", 'did you mean "text"?'),
    ],
)
def test_every_expectation_can_fail(run, expect, says):
    status, output = run(CASE % ("hi", expect))
    assert status == 1 and says in output


def test_a_reply_that_never_comes_meets_no_expectation(run):
    status, output = run("cases: [{name: a, request: {body: {}}, expect: {lacks: [secret]}}]")
    assert status == 1 and "gives no backend" in output


def test_a_rejection_must_be_expected(run):
    assert run(CASE % ("forbidden", "{rejected: {status: 403, message: allowed}}"))[0] == 0
    assert run(CASE % ("forbidden", "{rejected: {status: 429}}"))[0] == 1
    status, output = run(CASE % ("forbidden", "{profile: default}"))
    assert status == 1 and "Not allowed." in output


def test_a_plugin_that_depends_on_cuts_fails_with_the_smallest_cut(run, tmp_path):
    (tmp_path / "naive_plugin.py").write_text(
        "class Naive:\n"
        "    def process_response_chunk(self, state, response, chunk, is_final):\n"
        "        return chunk.replace('cat', 'dog')\n"
    )
    status, output = run(
        CASE % ("a cat", "{text: a dog there}"), config="plugins: [{name: naive, type: 'naive_plugin:Naive'}]"
    )
    assert status == 1
    assert "the output of plugin 'naive' depends on where" in output
    assert output.count("cut at byte") == 1 and '"a c‖at"' in output
    assert "whole: a dog there" in output and "cut:   a cat there" in output


def test_explain_shows_each_change_in_order(run):
    _, output = run(CASE % ("hi", RIGHT), "--explain")
    wanted = ['~ body.model: "fast" -> "small"', "+ header x-key", 'TextDelta "hi" -> TextDelta "HI"']
    assert sorted(wanted, key=output.index) == wanted
    assert output.count("deny (process_response_event): no change") == 1


def test_the_junit_report(run, tmp_path):
    cases = CASE % ("hi", RIGHT) + (CASE % ("hi", '{text: "\\0"}')).removeprefix("cases:\n")
    run(cases, "--junit", str(tmp_path / "out/report.xml"))
    report = ElementTree.parse(tmp_path / "out/report.xml").getroot()
    assert (report.get("tests"), report.get("failures"), report.get("errors")) == ("2", "1", "0")
    assert "HI THERE" in report.find("testsuite/testcase[2]/failure").text


def test_replies_from_files_and_an_inline_config(run, tmp_path):
    (tmp_path / "reply.sse").write_text('data: {"choices":[{"delta":{"content":"hi"}}]}\n\ndata: [DONE]\n\n')
    cases = "config: {plugins: []}\ncases: [{name: a, request: {body: {}}, backend: {file: %s}, expect: {text: hi}}]"
    assert run(cases % "reply.sse")[0] == 0
    status, output = run(cases % "absent.sse")
    assert status == 1 and "cases[0].backend.file: cannot read absent.sse" in output


@pytest.mark.parametrize(
    ("cases", "says"), [(None, "found no cases"), ("", '"cases" is required'), ("cases: []", "at least 1")]
)
def test_finding_no_cases_is_an_error(run, cases, says):
    status, output = run(cases)
    assert status == 1 and says in output
