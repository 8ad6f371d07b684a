"""A request to a lone backend, which is sent once more if a guess about its server is wrong, or if the backend
refuses its signed or encrypted reasoning as another account's.
"""

import inspect

from payload_plugins.translate.backend.backend import Backend
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.routing.causes import refuses_reasoning
from payload_plugins.translate.routing.route import BackendRoute, RetryingRoute
from payload_processor import PluginContext
from payload_processor.internal import DEFAULT_WAIT_SECONDS, Incoming


class SecondTryRoute(RetryingRoute):
    """Serves one request. It goes on from `first`, since only encoding a request shows that it may need this."""

    processor_sends_first = False
    needs_attempts = False

    def __init__(self, first: BackendRoute, backend: Backend, api: Api, context: PluginContext) -> None:
        vars(self).update(vars(first))
        self._target = backend
        self._api = api
        self._context = context
        # Only a Responses stream may begin with the refusal. Any other need not wait for its first content.
        self.judges_success = first.rests_on_a_guess or "/responses" in first.headers[":path"]

    def seconds_left(self) -> float:
        return DEFAULT_WAIT_SECONDS

    def won(self) -> None:
        pass

    async def advance(self) -> bool:
        failure, guessed_wrong = self._failure, self._translation.guessed_wrong
        if not (self._attempt and failure and failure.cause and len(self._state.attempts) == 1):
            return False
        if guessed_wrong:
            self._tally.ended(self._attempt, "abandoned")  # nobody's fault
        elif refuses_reasoning(failure.error):
            self._tally.failed(self._attempt, failure.cause, "")
        else:
            return False
        self._attempt = None  # the request keeps its place
        encoded = self._target.encode(self._api, self._state.request, keeps_reasoning=guessed_wrong)
        self._lead_with(self._target, await encoded if inspect.isawaitable(encoded) else encoded)
        self._state.attempts[-1].sender = "processor"
        return True

    async def send(self) -> Incoming:
        return await self._context.http.open(self._call_to(self._target))
