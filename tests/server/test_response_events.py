"""Behind a proxy that sends only a part of each response, a config that needs more is refused."""

import pytest

from payload_processor.cli import main

REQUEST = "plugins: [{type: set-headers, parameters: {request: {set: {x-a: b}}}}]"
HEADERS = "plugins: [{type: set-headers, parameters: {response: {set: {x-a: b}}}}]"
BODY = "plugins: [{type: deny-content, parameters: {phrases: [okapi]}}]"


@pytest.mark.parametrize(
    ("config", "sent", "skipped"),
    [
        (REQUEST, "none", None),
        (HEADERS, "none", 'process_response_headers of "set-headers"'),
        (HEADERS, "headers", None),
        (BODY, "headers", 'of "deny-content"'),
        (BODY, "all", None),
    ],
)
def test_hooks_that_could_never_run_are_named(config, sent, skipped, capsys):
    assert main(["check", f"--config-text={config}", f"--response-events={sent}"]) == (1 if skipped else 0)
    assert (skipped or "") in capsys.readouterr().err
