import pytest
import yaml

from payload_processor.cli import main


def named(day, *prefixes):
    return {name for name in day.responses if name.startswith(prefixes)}


@pytest.fixture
def replay(day, tmp_path, capsys):
    """Gives the exit status, and the report's sections by their titles."""

    def run(edit, *flags):
        status = day.replay(day.changed_config(tmp_path, edit), *flags)
        return status, {part.partition(":")[0]: part for part in capsys.readouterr().out.split("\n\n")}

    return run


def test_the_same_config_changes_nothing(day, capsys):
    """Although it draws lots, rests backends, has two caches and a spent budget, and no request has its key."""
    asked, stored = len(day.received), {file: file.read_bytes() for file in day.directory.glob("*/*")}
    status = day.replay(day.directory / "config.yaml")
    assert {file: file.read_bytes() for file in day.directory.glob("*/*")} == stored
    output = capsys.readouterr()
    assert (status, output.out) == (0, f"Nothing changes for {len(day.responses)} requests.\n")
    assert "(100%)" in output.err
    assert len(day.received) == asked
    assert len({day.captured(name).summary.attempts for name in named(day, "fallback")}) > 1


def test_a_request_alone_meets_what_the_gateway_had_learned_by_then(day):
    last = ["fallback-13", "fallback-to-chat-2", "cached-3", "budget-1"]
    assert day.replay(day.directory / "config.yaml", *(f"--request-id={day.id(name)}" for name in last)) == 0


def test_a_new_rule_names_the_requests_that_it_would_refuse_and_no_other(day, replay):
    status, report = replay(lambda _, plugins: plugins["deny-content"].update(phrases=["hello", "starts in may"]))
    assert status == 1
    refusals, _, others = report["Refusals"].partition("no longer refused")
    assert "plain" in day.names_in(report["Refusals"])
    assert day.names_in("".join(report.values())) == {"plain", "refused", "stopped"} and refusals and others
    assert day.names_in(report["No recorded reply"]) == {"refused"}


def test_masks_and_what_the_backend_is_sent(day, replay):
    _, report = replay(lambda _, plugins: plugins["redact-pii"].update(entities=["phone"]))
    with_address = {"masked", "agent", *named(day, "fallback")} - named(day, "fallback-to-chat")
    assert day.names_in(report["Masks"]) == day.names_in(report["What the backend is sent"]) == with_address
    assert "fewer EMAIL masked in the request" in report["Masks"]


def test_a_new_route_has_no_reply_and_so_no_cost(day, replay):
    _, report = replay(lambda _, plugins: plugins["model-alias"]["aliases"].update(mixed="claude-haiku-4-5"))
    assert day.names_in(report["Backend"]) == day.names_in(report["No recorded reply"]) == named(day, "drawn")
    assert "-> claude (claude-haiku-4-5)" in report["Backend"]
    assert "Cost" not in report


def test_new_weights_move_only_the_requests_whose_draw_they_change(day, replay):
    def edit(_, plugins):
        plugins["translate"]["groups"][1]["backends"] = [{"name": "east", "weight": 10**9}, "west"]

    _, report = replay(edit)
    went_west = {name for name in named(day, "drawn") if day.captured(name).summary.backend == "west"}
    assert day.names_in("".join(report.values())) == went_west


def test_prices_and_profiles(day, replay):
    def edit(_, plugins):
        plugins["token-usage"]["prices"]["*"]["inputPerMillion"] = 200
        plugins["match-profile-picker"]["rules"].pop()

    _, report = replay(edit, f"--request-id={day.id('plain')}", f"--request-id={day.id('judged')}")
    assert "in all 0.0152 -> 0.0232" in report["Cost"]
    assert "judged -> default" in report["Profile"]
    assert day.names_in(report["Profile"]) == {"judged"}


def test_requests_are_replayed_as_their_clients(day, replay):
    _, report = replay(lambda _, plugins: plugins["client-keys"]["clients"][1].update(models=["fast"]))
    assert "now refused with 403" in report["Refusals"]
    assert day.names_in(report["Refusals"]) == {"masked"}


@pytest.mark.parametrize("chosen", [(), ("budget-1",)])
def test_a_budget_stands_where_it_stood_whatever_else_has_changed(day, replay, chosen):
    flags = [f"--request-id={day.id(name)}" for name in chosen]
    assert replay(lambda _, plugins: plugins["client-keys"]["clients"].append({"name": "new"}), *flags)[0] == 0
    _, report = replay(lambda _, plugins: plugins["client-keys"]["clients"][2]["budgets"][0].update(requests=2), *flags)
    assert day.names_in(report["Refusals"].partition("no longer refused")[2]) == {"budget-1"}


def test_dearer_prices_spend_a_budget_that_has_not_changed(day, replay):
    _, report = replay(lambda _, plugins: plugins["token-usage"]["prices"]["*"].update(outputPerMillion=100_000))
    refused = day.names_in(report["Refusals"].partition("now refused with 429")[2])
    assert "fallback-13" in refused and not refused & {"plain", "agent", "masked"}


def test_a_new_tool_policy(day, replay):
    _, report = replay(lambda _, plugins: plugins["tool-policy"]["rules"][0].update(allow=["list_files"]))
    assert day.names_in(report["Refusals"]) == {"tool"}
    assert day.names_in(report["What the client gets"]) == {"tools"}


def test_a_new_side_call_gets_no_invented_answer(day, replay):
    status, report = replay(lambda _, plugins: plugins["asks"].update(question="Is it legal?"), "--since=1h")
    assert (status, day.names_in("".join(report.values()))) == (1, {"judged"})
    assert "call of asks to judge" in report["No recorded reply"]
    assert "Refusals" not in report


def test_captures_become_cases_that_pass_and_that_a_changed_config_fails(day, tmp_path, capsys):
    file, names = (
        tmp_path / "incident.cases.yaml",
        ["fallback-0", "refused", "stopped", "judged", "drawn-0", "broken", "tool", "markup", "budget-1"],
    )
    chosen = [f"--request-id={day.id(name)}" for name in names]
    assert day.replay(day.directory / "config.yaml", f"--write-cases={file}", *chosen) == 0
    cases = {case["name"]: case for case in yaml.safe_load(file.read_text())["cases"]}
    assert cases[f"request {day.id('fallback-0')}"]["expect"]["attempts"][2:] == ["main"]
    assert cases[f"request {day.id('tool')}"]["expect"]["status"] == 200
    refused = cases[f"request {day.id('budget-1')}"]["expect"]
    assert (refused["status"], refused["rejected"]["message"]) == (429, "The budget of 1 requests per day is used up")
    assert main(["test", str(file)]) == 0, capsys.readouterr().out
    capsys.readouterr()
    lax = day.changed_config(tmp_path, lambda _, plugins: plugins["deny-content"].update(phrases=["x y z"]))
    assert main(["test", str(file), f"--config-file={lax}"]) == 1
    failures = "".join(line for line in capsys.readouterr().out.splitlines() if "FAIL" in line)
    assert day.names_in(failures) == {"refused", "stopped"}


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--request-id=nope", "no capture of the request nope"),
        ("--since=soon", '"soon" is no time'),
        ("--until=yesterday", "none that these flags choose"),
        ("--config-file=/no/such.yaml", "such.yaml"),
        ("--state-dir=/no/such", "cannot read the gateway's secret"),
        ("--write-cases=.", "exists already"),
    ],
)
def test_a_mistake_is_named_and_is_not_taken_for_a_difference(day, capsys, flag, words):
    assert day.replay(day.directory / "config.yaml", flag) == 2
    assert words in capsys.readouterr().err
