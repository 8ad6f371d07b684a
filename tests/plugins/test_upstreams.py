"""Backends and MCP servers take the same names and headers."""

import pytest

from payload_processor.testing import ConfigError, Harness


@pytest.mark.parametrize(
    ("type", "field", "usual"), [("translate", "backends", {"provider": "openai"}), ("mcp", "servers", {})]
)
@pytest.mark.parametrize(
    ("listed", "problem"),
    [
        ([{"name": "a/b"}], "letters, digits"),
        ([{"name": "a" * 129}], "at most 128"),
        ([{}, {}], 'are named "a"'),
        ([{"headers": {"x-a": "one\ntwo"}}], "x-a"),
        ([{"apiKey": "one\ntwo"}], "apikey"),
    ],
)
def test_mistakes_are_named(type, field, usual, listed, problem):
    entries = [{"name": "a", "url": "http://127.0.0.1:1/v1", **usual, **entry} for entry in listed]
    with pytest.raises(ConfigError, match=f"(?i){problem}"):
        Harness({"plugins": [{"type": type, "parameters": {field: entries}}]})
