"""Going on from a stored response after a hook has taken a call out of it.

The provider still holds the call, and refuses the next turn with "No tool output found for function call". The client
has never seen it. So a whole reply's id carries the call, and the request that names this id is given an output for it.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import Any, NamedTuple

from payload_processor.api.encoding.jsoncodec import dump_json, load_json
from payload_processor.api.errors import Reject
from payload_processor.api.messages.message import skim
from payload_processor.api.messages.request import InferenceRequest
from payload_processor.dialects.common.texts import objects
from payload_processor.dialects.responses.slots import CLIENT_CALLS

_MARK = "_gwc1_"  # with the version of the format
_IN_PATH = re.compile(rf"(/responses/[^/?]+?){_MARK}[\w-]+")
_CONTINUING = ("openai-responses", "openai-input-tokens", "openai-compact")
_OUTPUT = "The gateway did not allow this call, so it was not made."


class RemovedCall(NamedTuple):
    type: str
    call_id: str


def with_removed_calls(response: dict[str, Any], original: dict[str, Any]) -> dict[str, Any]:
    """A conversation's next turn names no response, and the OpenAI SDK raises if the id changes within a stream."""
    kept = {str(item.get("call_id")) for item in objects(response.get("output"))}
    made = (item for item in objects(original.get("output")) if item.get("type") in CLIENT_CALLS)
    calls = [[item["type"], item.get("call_id")] for item in made if str(item.get("call_id")) not in kept]
    if not calls or response.get("store") is False or response.get("conversation") or not response.get("id"):
        return response
    return {**response, "id": f"{response['id']}{_MARK}{urlsafe_b64encode(dump_json(calls)).decode().rstrip('=')}"}


def answer_removed_calls(request: InferenceRequest) -> None:
    """Also puts the provider's own id back. Nothing is signed, since a client could send such outputs itself."""
    if _MARK in request.path:
        request.headers[":path"] = _IN_PATH.sub(r"\1", request.headers[":path"], 1)
    elif request.dialect.endpoint in _CONTINUING:
        try:
            id, mark, carried = str(skim(request).get("previous_response_id")).partition(_MARK)
        except Reject:  # it is for the plugins to say whether such a body may pass
            return
        if mark and (calls := _calls_in(carried)):
            request.body["previous_response_id"] = id
            add_outputs(request.body, calls)


def add_outputs(body: dict[str, Any], calls: Iterable[RemovedCall]) -> None:
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    if isinstance(items, list):
        answered = {str(item.get("call_id")) for item in objects(items)}
        missing = (call for call in calls if call.call_id not in answered)
        body["input"] = [
            *({"type": f"{kind}_output", "call_id": id, "output": _OUTPUT} for kind, id in missing),
            *items,
        ]


def _calls_in(carried: str) -> list[RemovedCall]:
    try:
        pairs = load_json(urlsafe_b64decode(carried + "=="))
        return [RemovedCall(kind, id) for kind, id in pairs if kind in CLIENT_CALLS and isinstance(id, str)]
    except (TypeError, ValueError):
        return []
