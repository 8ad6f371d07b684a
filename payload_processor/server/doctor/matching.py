"""Which requests a route can match. What cannot be worked out here counts as a match that may happen."""

import re

from payload_processor.api.contracts.translation import BACKEND_HEADER
from payload_processor.server.doctor.node import Node
from payload_processor.server.doctor.proxy import Route

_CONDITIONS = (
    "query_parameters",
    "runtime_fraction",
    "grpc",
    "tls_context",
    "dynamic_metadata",
    "filter_state",
    "cookies",
)
_EVERY_PATH = ("/.*", ".*", "^/.*", "^.*", "^/.*$", "^.*$")
_API_ROOT = "/v1"


def admits(route: Route, backend: str | None) -> bool:
    """Whether some request can match whose x-gateway-backend has this value, or is absent."""
    match = route.node["match"]
    verdicts = (_header_matches(one, backend) for one in match["headers"] if _is_about_backend(one))
    return not match["connect_matcher"] and False not in verdicts


def takes_all(route: Route, backend: str | None) -> bool:
    """Whether every such request matches."""
    match = route.node["match"]
    return (
        (
            (bool(match["prefix"]) and match["prefix"].text in ("", "/"))
            or match["safe_regex"]["regex"].text in _EVERY_PATH
        )
        and all(_is_about_backend(one) and _header_matches(one, backend) for one in match["headers"])
        and not any(match[condition].value for condition in _CONDITIONS)
    )


def may_serve_models(route: Route) -> bool:
    """False for a route whose path sets it apart from the model APIs, such as /healthz."""
    match = route.node["match"]
    path = match["prefix"] or match["path"] or match["path_separated_prefix"]
    return _API_ROOT.startswith(path.text) or _API_ROOT in path.text.lower()


def _is_about_backend(matcher: Node) -> bool:
    return matcher["name"].text.lower() == BACKEND_HEADER


def _header_matches(matcher: Node, value: str | None) -> bool | None:
    """None if unknown."""
    inverted = matcher["invert_match"].is_true
    if value is None and matcher["treat_missing_header_as_empty"].is_true:
        value = ""
    # The older spelling has the same fields, beside the name.
    tests = {
        way: matcher["string_match"][way] or matcher[f"{way}_match"]
        for way in ("exact", "prefix", "suffix", "contains", "safe_regex")
    }
    way = next((way for way, given in tests.items() if given), None)
    if way is None:
        if matcher["range_match"] or matcher["string_match"]:
            return None
        wanted = matcher["present_match"].is_true or not matcher["present_match"]
        return ((value is not None) == wanted) != inverted
    if value is None:
        return False
    text = re.escape(tests[way].text) if way != "safe_regex" else ""
    patterns = {"exact": text, "prefix": f"{text}.*", "suffix": f".*{text}", "contains": f".*{text}.*"}
    pattern = patterns[way] if way in patterns else tests[way]["regex"].text
    ignores_case = way in patterns and matcher["string_match"]["ignore_case"].is_true
    try:
        return bool(re.fullmatch(pattern, value, re.IGNORECASE if ignores_case else 0)) != inverted
    except re.error:  # RE2 has a few forms of its own
        return None
