"""One request's way to one backend: putting its failures into honest words, and accounting for it."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Self

from payload_plugins.common.stored.references import References
from payload_plugins.translate.backend.backend import Backend
from payload_plugins.translate.config.backends import BACKEND_HEADER
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.formats.responses.carried import ItemCarrier
from payload_plugins.translate.replies.translation import BackendTranslation, write_error
from payload_plugins.translate.routing.causes import Cause, cause_of
from payload_plugins.translate.routing.load import BUSY_CODE, Load, Place
from payload_plugins.translate.routing.tally import Tally
from payload_plugins.translate.routing.words import words_for_log
from payload_processor import Attempt, CycleState, Decoding, Headers, InferenceResponse, Reject
from payload_processor.internal import FallbackRoute, HttpCall, Origin, Route, put_header
from payload_processor.streaming import StreamError

ATTEMPTS_HEADER = "x-gateway-attempts"
_NO_ANSWER = {
    "unreachable": (Cause.UNREACHABLE, "could not be reached, or closed the connection without an answer"),
    "timeout": (Cause.TIMEOUT, "did not answer in time"),
    "idle": (Cause.TIMEOUT, "did not answer within Envoy's idle timeout"),
    "no_route": (Cause.UNREACHABLE, "has no route in Envoy's config"),
}


@dataclass(frozen=True, slots=True)
class Failure:
    """`response` is what the client would get. `cause` is None if one of Envoy's filters gave it."""

    cause: Cause | None
    error: Reject
    response: InferenceResponse
    details: str = ""
    is_final: bool = False  # Envoy's filters may not have agreed to the request


class BackendRoute(Route):
    """Serves one request. The reply's headers name the backend and the number of attempts."""

    _is_grouped = False

    def __init__(self, state: CycleState, tally: Tally) -> None:
        self._state = state
        self._tally = tally
        self._place: Place | None = None  # at the backend, if its open requests are counted
        self._translation: BackendTranslation
        self._backend = ""
        self._model = ""
        self._attempt: Attempt | None = None  # while it is not accounted for
        self._failure: Failure | None = None  # of the latest attempt

    def lead_to(self, backend: Backend, api: Api, load: Load | None) -> Self | Awaitable[Self]:
        """Prepares the only attempt."""
        self._state.backend = backend.name
        try:
            self._place = load.take(self._state) if load else None
            encoded = backend.encode(api, self._state.request, state=self._state)
        except Exception as error:
            self._leave()
            if isinstance(error, Reject) and error.code == BUSY_CODE:
                self._tally.skipped(backend.name, "busy")
            raise
        if isinstance(encoded, BackendTranslation):
            return self._lead_with(backend, encoded)
        return self._lead_when_ready(backend, encoded)

    async def _lead_when_ready(self, backend: Backend, encoded: Awaitable[BackendTranslation]) -> Self:
        try:
            return self._lead_with(backend, await encoded)
        except BaseException:
            self._leave()
            raise

    @property
    def rests_on_a_guess(self) -> bool:
        return self._translation.guess is not None

    @property
    def may_need_second_try(self) -> bool:
        return self._translation.has_signed_reasoning or self._translation.guess is not None

    def _leave(self) -> None:
        if self._place is not None:
            self._place.leave()

    def _lead_with(self, backend: Backend, translation: BackendTranslation) -> Self:
        self._aim(backend.name, backend.name_for(self._state.request.model), translation)
        self._begin()
        return self

    def _aim(self, backend: str, model: str | None, translation: BackendTranslation) -> None:
        self._backend, self._model, self._translation, self._failure = backend, translation.model, translation, None
        self.headers, self.body, translation.body = translation.headers, translation.body, None
        self._state.backend, self._state.backend_model = backend, model
        translation.carrier = self._state.get(ItemCarrier)
        if references := self._state.get(References):
            translation.seal_ids(references, backend)

    def _begin(self) -> None:
        self._attempt = Attempt(self._backend, self._model, grouped=self._is_grouped)
        self._state.attempts = (*self._state.attempts, self._attempt)

    def decode_headers(self, response: InferenceResponse) -> Decoding:
        if self._attempt:
            self._attempt.status = response.status
        decoding = self._translation.decode_headers(response)
        self._label(response)
        return decoding

    def _label(self, response: InferenceResponse) -> None:
        if attempts := len(self._state.attempts):
            put_header(headers := response.headers, BACKEND_HEADER, self._backend)
            put_header(headers, ATTEMPTS_HEADER, str(attempts))

    def decode_body(self, response: InferenceResponse) -> None:
        self._translation.decode_body(response)
        if error := self._translation.error:
            self._note(error, response)

    def decode_error(self, response: InferenceResponse, origin: Origin, details: str) -> None:
        if origin == "backend":
            self.decode_body(response)
            if self._is_grouped and self._failure is None and not response.ok:  # a 304, which no model's request earns
                write_error(unusable := StreamError.protocol(f"its status is {response.status}"), response)
                self._note(unusable, response)
        elif origin == "filter":
            self._translation.decode_body(response)
            self._note_refusal(self._translation.error or StreamError.protocol("it is no error"), response)
        else:
            cause, what = _NO_ANSWER[origin]
            code = "no_route" if origin == "no_route" else f"backend_{cause}"
            error = Reject(response.status, f'The backend "{self._backend}" {what}.', code=code)
            write_error(error, response)
            self._failure = Failure(cause, error, response, details, is_final=origin == "idle")
            if self._attempt:
                self._attempt.status = None

    def decode_stream_error(self, error: Reject) -> None:
        self._translation.decode_stream_error(error)

    def close(self, error: Reject | None, *, aborted: bool) -> None:
        if self._attempt and self._failure is None and isinstance(error, StreamError) and self._state.response:
            cause = cause_of(error, has_clients_key=self._translation.has_clients_key)
            self._failure = Failure(cause, error, self._state.response)
        self._account("ok" if self._attempt and self._attempt.status and not aborted else "abandoned")

    def _note(self, error: Reject, response: InferenceResponse) -> None:
        cause = cause_of(error, has_clients_key=self._translation.has_clients_key)
        if cause is Cause.KEY_REJECTED:
            message = f'The backend "{self._backend}" rejected the gateway\'s key, not yours: {error.message}'
            write_error(Reject(error.status, message, code=error.code, type=error.type), response)
        self._failure = Failure(cause, error, response)

    def _note_refusal(self, error: Reject, response: InferenceResponse) -> None:
        """The request never reached the backend, so it is no attempt."""
        self._failure = Failure(None, error, response)
        if self._attempt:
            self._attempt, self._state.attempts = None, self._state.attempts[:-1]
        for name in (BACKEND_HEADER, ATTEMPTS_HEADER):
            del response.headers[name]

    def _account(self, unless_failed: str) -> None:
        attempt, failure, self._attempt = self._attempt, self._failure, None
        self._leave()
        if attempt and failure and failure.cause:
            if attempt.status is not None and not failure.cause.is_the_requests:
                attempt.error = words_for_log(failure.error, self._state.request, attempt.model)
            self._tally.failed(attempt, failure.cause, failure.details)
        elif attempt:
            self._tally.ended(attempt, unless_failed)


class RetryingRoute(BackendRoute, FallbackRoute):
    """What the routes share on which the processor makes attempts itself."""

    _gave_up = False

    def _call_to(self, backend: Backend) -> HttpCall:
        request, body, self.body = self._state.request, self.body, None
        url = backend.origin + self.headers[":path"]
        return HttpCall(request.method, url, self.headers, request.raw if body is None else body, backend.name)

    def fail(self, error: Reject, origin: Origin) -> None:
        response = InferenceResponse(Headers({":status": str(error.status)}), self._state.request.dialect)
        if isinstance(error, StreamError) and error.retry_after:
            response.headers["retry-after"] = error.retry_after
        if origin in ("unreachable", "timeout"):
            self.decode_error(response, origin, error.message)
            return
        write_error(error, response)
        if origin == "backend" and self._attempt:
            self._note(error, response)
        else:
            self._note_refusal(error, response)

    def give_up(self) -> InferenceResponse:
        assert self._failure is not None
        self._gave_up = True
        return self._failure.response

    def decode_headers(self, response: InferenceResponse) -> Decoding:
        if not self._gave_up:
            return super().decode_headers(response)
        self._label(response)
        return Decoding.native()
