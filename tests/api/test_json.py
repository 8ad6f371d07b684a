import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from payload_processor import dump_json, load_json
from payload_processor.api.encoding.jsoncodec import JsonError, load_checked


@pytest.mark.parametrize(
    "raw",
    [
        b'{"a":18446744073709551617,"b":-9223372036854775809,"c":9007199254740995}',
        b'{"a":"cut \\ud83d","\\udc00":1}',
        b'{"a":1e999}',
        b'{"a":' + b"7" * 9000 + b"}",
    ],
    ids=["integers", "surrogates", "overflow", "9000 digits"],
)
def test_what_orjson_would_change_comes_back_as_it_was(raw):
    assert dump_json(copy.deepcopy(load_json(raw))) == raw
    assert load_checked(raw.replace(b":", b": "), 200)[1] == raw


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(encoding):
    assert load_checked('{"a": "é"}\r\n'.encode(encoding), 200)[0] == {"a": "é"}


@pytest.mark.parametrize(
    ("raw", "says"),
    [
        (b'{"a":1,"a":2}', '"a" is repeated'),
        (b'{"m":[{"x":{"a":1,"\\u0061":1}}]}', '"a" is repeated'),
        (b'{"a":1,"a":"\\u0022\\u0022"}', '"a" is repeated'),
        (b'{"a":NaN}', "NaN"),
        (b'{"a":"\xff"}', "invalid UTF-8 at byte 6"),
        (b'{"a":1}\n{"a":1}', "line 2, column 1"),
        (b'{"a":"x', "Unterminated string at line 1, column 6"),
        (b"[" * 201 + b"]" * 201, "--max-json-depth"),
        (b"[" * 100_000, "--max-json-depth"),
    ],
    ids=lambda value: value[:30],
)
def test_refusals_name_the_cause(raw, says):
    with pytest.raises(JsonError, match=says):
        load_checked(raw, 200)


def test_nesting_up_to_the_limit_and_brackets_in_text_are_fine():
    assert load_checked(b"[" * 200 + b'"[[[["' + b"]" * 200, 200)


TEXT = st.text(st.sampled_from('a"\\é😀\n0{'), max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
)


@given(VALUES, st.booleans())
def test_values_agree_with_the_standard_library(value, escape):
    loaded, canonical = load_checked(json.dumps(value, ensure_ascii=escape).encode(), 200)
    assert repr(loaded) == repr(json.loads(canonical)) == repr(value)


@given(TEXT, VALUES, VALUES)
def test_no_repeated_key_goes_unnoticed(key, first, second):
    raw = "{{{0}:{1},{0}:{2}}}".format(*map(json.dumps, (key, first, second))).replace('\\"', "\\u0022")
    with pytest.raises(JsonError):
        load_checked(raw.encode(), 200)


@pytest.mark.parametrize("limit", [1, 200, 250])
@pytest.mark.parametrize(
    ("opening", "inside", "closing"), [(b"[", b"", b"]"), (b"[", b"1", b"]"), (b'{"a":', b"1", b"}")]
)
def test_the_depth_limit_is_exact(limit, opening, inside, closing):
    deepest = opening * limit + inside + closing * limit
    assert load_checked(deepest + b" " * 5000, limit)[1] == deepest
    with pytest.raises(JsonError, match="--max-json-depth"):
        load_checked(opening + deepest + closing, limit)
