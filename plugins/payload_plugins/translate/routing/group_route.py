"""One request's way through the backends of a group."""

import asyncio
import math
from collections.abc import Awaitable
from time import monotonic
from typing import Self

from payload_plugins.common.destinations import DestinationCheck
from payload_plugins.translate.config.backends import BACKEND_HEADER
from payload_plugins.translate.endpoints import Api
from payload_plugins.translate.replies.translation import BackendTranslation
from payload_plugins.translate.routing.causes import (
    Cause,
    is_about_one_client,
    may_be_the_requests,
    refuses_reasoning,
    retry_after,
)
from payload_plugins.translate.routing.group import Candidate, Group
from payload_plugins.translate.routing.load import BUSY_CODE
from payload_plugins.translate.routing.retries import Retries
from payload_plugins.translate.routing.route import Failure, RetryingRoute
from payload_plugins.translate.routing.tally import Tally
from payload_processor import Answer, CycleState, Headers, InferenceResponse, Reject
from payload_processor.internal import NO_BACKEND, Incoming, as_recorded
from payload_processor.streaming import StreamError, Violation

_DROPPED = (Violation.ENDED_BEFORE_COMPLETION, Violation.ENDED_INSIDE_EVENT)
_SKIPS: dict[str | None, str] = {"model_not_priced": "not_priced", BUSY_CODE: "busy"}
_Key = tuple[str, str]


class GroupRoute(RetryingRoute):
    """Serves one request."""

    _is_grouped = True

    def __init__(
        self,
        group: Group,
        candidates: list[Candidate],
        api: Api,
        state: CycleState,
        tally: Tally,
        checks: list[DestinationCheck],
    ) -> None:
        super().__init__(state, tally)
        config, request = group.config, state.request
        self._group = group
        self._untried = candidates
        self._api = api
        self._checks = checks
        is_streamed = request.stream and request.dialect.generates
        self._timeout = config.first_token_timeout if is_streamed else config.reply_timeout
        self._ends_at = monotonic() + group.total_seconds
        self.processor_sends_first = group.processor_sends_first or self._timeout is not None
        self._candidate: Candidate
        self._key: _Key  # the candidate's
        self._first_body: bytes | None = None
        self._is_probe = False
        self._tried: set[Candidate] = set()
        self._without_reasoning: list[Candidate] = []  # they have refused what another account signed or encrypted
        self._corrected: list[Candidate] = []  # they lack an API that was guessed
        self._retries = Retries(group, state)
        self._is_retry = False
        self._failures: list[tuple[Failure, Candidate]] = []
        self._suspects: list[tuple[_Key, bool]] = []  # to blame if another backend answers; whether each was a probe

    def open(self) -> Self | Awaitable[Self]:
        """Prepares the first attempt. If no backend can take the request, raises the reason."""
        self._group.budget.earn()
        if self._group.config.retries:
            self._group.repeat_budget.earn()
        refusals: list[Reject] = []
        found = self._aim_at_next(refusals)
        return self._opened(found, refusals) if isinstance(found, bool) else self._open_when_ready(found, refusals)

    async def _open_when_ready(self, found: Awaitable[bool], refusals: list[Reject]) -> Self:
        return self._opened(await found, refusals)

    def _opened(self, found: bool, refusals: list[Reject]) -> Self:
        if not found:
            raise next((refusal for refusal in refusals if refusal.code == BUSY_CODE), refusals[0])
        if self.processor_sends_first:
            self._first_body, self.body, self.headers = self.body, b"", self._headers_to_refuse()
        else:
            self._begin()
        return self

    def _headers_to_refuse(self) -> Headers:
        """They hold no key, since an Envoy without our refusal route would send them to its default upstream."""
        request = self._state.request
        headers = request.headers.copy()
        self._candidate.backend.header_rules.apply(headers)
        headers[":path"], headers[BACKEND_HEADER] = request.path, NO_BACKEND
        return headers

    def _begin(self) -> None:
        super()._begin()
        attempt = self._state.attempts[-1]
        attempt.is_fallback = self._candidate.is_fallback
        if self.processor_sends_first or len(self._state.attempts) > 1:
            attempt.sender = "processor"
        self._state.metadata.update(backend=self._backend, attempts=len(self._state.attempts))

    def _key_of(self, candidate: Candidate) -> _Key:
        return candidate.backend.name, (candidate.model or self._state.request.model)[:200]

    def seconds_left(self) -> float:
        return min(self._ends_at - monotonic(), self._timeout or math.inf)

    async def advance(self) -> bool:
        if self.processor_sends_first and not self._state.attempts:
            if self._failure is None or self._failure.error.code != "no_route":
                return False
            self.headers, self.body, self._failure = self._translation.headers, self._first_body, None
        elif not await self._aim_after_failure():
            return False
        self._begin()
        return True

    async def _aim_after_failure(self) -> bool:
        """In order: the same backend without what it refused, the group's others, `retries`, and the fallbacks."""
        failure, was_probe = self._failure, self._is_probe
        if failure and failure.cause and self._translation.guessed_wrong and self._candidate not in self._corrected:
            self._corrected.append(self._candidate)
            self._failure = None  # nobody's fault: the next request is in a form that this backend knows
            self._account("abandoned")
            self._release_probe()
            if await _settled(self._try(self._candidate, [])):
                return True
            self._failure = failure
        self._account("abandoned")
        if failure is None or (cause := failure.cause) is None:
            return False
        self._failures.append((failure, self._candidate))
        self._blame(failure, cause)
        if cause is Cause.BAD_REQUEST or failure.is_final or monotonic() >= self._ends_at:
            return False
        if cause is Cause.CONTEXT_OVERFLOW:  # a replica has the same window
            self._untried = [candidate for candidate in self._untried if candidate.is_fallback]
            self._retries.forget_all()
        elif cause is Cause.FOREIGN_STATE and refuses_reasoning(failure.error):
            if self._candidate not in self._without_reasoning:
                self._without_reasoning.append(self._candidate)
                if await _settled(self._try(self._candidate, [])):
                    return True
        elif cause.may_pass and not (was_probe and self._untried):
            self._retries.allow(self._candidate, retry_after(failure.response.headers))
        if self._may_move_on(cause, was_probe=was_probe) and (upcoming := self._pick()):
            if upcoming.is_fallback and await self._retry(before_fallback=True):
                return True
            if await _settled(self._aim_at_next([])):
                return True
        return await self._retry(before_fallback=False)

    def _may_move_on(self, cause: Cause, *, was_probe: bool) -> bool:
        if not self._untried or len(self._tried) >= self._group.config.max_attempts:
            return False
        # We chose to risk a probe's request, and an overflow is no outage.
        if (was_probe and len(self._tried) == 1) or cause.is_the_requests:
            return True
        if as_recorded(self._state, "may retry", self._group.budget.allows_retry()):
            return True
        self._tally.skipped(self._untried[0].backend.name, "retry_budget")
        return False

    async def _retry(self, *, before_fallback: bool) -> bool:
        while found := self._retries.next(self._ends_at - monotonic(), before_fallback=before_fallback):
            candidate, pause = found
            if not self._group.offline:
                await asyncio.sleep(pause)
            if await _settled(self._try(candidate, [])):
                self._is_retry = True
                return True
        return False

    async def send(self) -> Incoming:
        return await self._group.context.http.open(self._call_to(self._candidate.backend))

    def _aim_at_next(self, refusals: list[Reject]) -> bool | Awaitable[bool]:
        """Whether any backend can take the request. It waits only for credentials, as waiting takes a task."""
        while candidate := self._pick():
            self._untried.remove(candidate)
            if (found := self._try(candidate, refusals)) is not False:
                return found if found is True else self._or_the_next(found, refusals)
        return False

    async def _or_the_next(self, found: Awaitable[bool], refusals: list[Reject]) -> bool:
        return await found or await _settled(self._aim_at_next(refusals))

    def _try(self, candidate: Candidate, refusals: list[Reject]) -> bool | Awaitable[bool]:
        """Whether this backend can take the request."""
        state, keeps_reasoning = self._state, candidate not in self._without_reasoning
        try:
            for check in self._checks:
                check.check_destination(state, candidate.destination)
            self._place = candidate.load.take(state) if candidate.load else None
            encoded = candidate.backend.encode(
                self._api, state.request, candidate.model, state=state, keeps_reasoning=keeps_reasoning
            )
        except Reject as refusal:
            return self._skip(candidate, refusal, refusals)
        except Answer:  # an estimate of tokens
            self._leave()
            raise
        if isinstance(encoded, BackendTranslation):
            return self._aim_at(candidate, encoded)
        return self._aim_when_ready(candidate, encoded, refusals)

    async def _aim_when_ready(
        self, candidate: Candidate, encoded: Awaitable[BackendTranslation], refusals: list[Reject]
    ) -> bool:
        try:
            translation = await _authorized(candidate, encoded)
        except Reject as refusal:
            return self._skip(candidate, refusal, refusals)
        return self._aim_at(candidate, translation)

    def _aim_at(self, candidate: Candidate, translation: BackendTranslation) -> bool:
        self._candidate, self._key, self._is_retry = candidate, self._key_of(candidate), False
        self._tried.add(candidate)
        self._is_probe = self._group.rests.begin(self._key)
        self._aim(candidate.backend.name, candidate.name_for(self._state.request.model), translation)
        return True

    def _skip(self, candidate: Candidate, refusal: Reject, refusals: list[Reject]) -> bool:
        self._leave()
        if refusal.code == "gateway_overloaded":  # parsing the request again did not fit
            raise refusal
        refusals.append(refusal)
        self._tally.skipped(candidate.backend.name, _why_skipped(refusal))
        return False

    def _pick(self) -> Candidate | None:
        rests, made = self._group.rests, len(self._tried)
        resting = {}
        if rests.any:
            resting = {one.label: rests.wait(self._key_of(one)) for one in self._untried}
        awake = self._untried
        if resting := as_recorded(self._state, "resting", resting):
            waits = {one: resting.get(one.label, 0) for one in self._untried}
            awake = [one for one in self._untried if not waits[one]]
            if not (awake or made):  # the last hope
                return min(self._untried, key=waits.__getitem__, default=None)
        # Replicas tend to fail together, and must not use up all the attempts.
        is_last = made and made + 1 == self._group.config.max_attempts
        if is_last and awake and not any(one.is_fallback for one in self._tried):
            return next((candidate for candidate in awake if candidate.is_fallback), awake[0])
        return awake[0] if awake else None

    def _blame(self, failure: Failure, cause: Cause) -> None:
        error, was_probe = failure.error, self._is_probe
        wait = retry_after(failure.response.headers)
        is_doubtful = may_be_the_requests(error, cause)
        if cause.is_the_requests or is_about_one_client(
            error, cause, has_clients_key=self._translation.has_clients_key
        ):
            self._release_probe()
        elif self._is_retry and not (was_probe or wait):
            pass  # one request counts once against a backend
        elif is_doubtful and not wait and self._group.config.max_attempts > 1:
            self._suspects.append((self._key, was_probe))
            if was_probe:  # it stays out until we know
                self._is_probe = False
        else:
            self._is_probe = False
            self._rest(
                self._key, is_probe=was_probe, wait=wait, at_once=cause is Cause.KEY_REJECTED and not is_doubtful
            )

    def _rest(self, key: _Key, *, is_probe: bool, wait: float = 0, at_once: bool = False) -> None:
        if seconds := self._group.rests.failed(key, is_probe=is_probe, retry_after=wait, at_once=at_once):
            backend, _ = key
            self._tally.rested(backend, seconds)

    def _release_probe(self) -> None:
        if self._is_probe:
            self._is_probe = False
            self._group.rests.release(self._key)

    def won(self) -> None:
        for key, was_probe in self._suspects:
            if key != self._key:
                self._rest(key, is_probe=was_probe)
        if self._is_retry:
            self._retries.answered()
        self._suspects.clear()
        self._failures.clear()
        if self._is_probe:
            self._is_probe = False
            self._group.rests.recovered(self._key)
            self._tally.recovered(self._backend)

    def give_up(self) -> InferenceResponse:
        if not self._failures:
            return super().give_up()
        self._gave_up = True
        if not any(failure.cause and failure.cause.is_the_requests for failure, _ in self._failures):
            self._group.budget.spend(len(self._tried) - 1)
        failure, candidate = min(self._failures, key=lambda pair: _rank(pair[0]))
        self._state.backend = self._backend = candidate.backend.name
        self._state.backend_model = candidate.name_for(self._state.request.model)
        self._state.metadata.update(backend=self._backend, cause=failure.cause)
        return failure.response

    def _note_refusal(self, error: Reject, response: InferenceResponse) -> None:
        super()._note_refusal(error, response)
        self._state.metadata["attempts"] = 0

    def close(self, error: Reject | None, *, aborted: bool) -> None:
        attempt = self._attempt
        super().close(error, aborted=aborted)
        self._release_probe()
        for key, was_probe in self._suspects:
            if was_probe:
                self._group.rests.release(key)
        if attempt and attempt.result == "ok":
            self._group.rests.succeeded(self._key)
        elif attempt and isinstance(error, StreamError) and error.violation in _DROPPED:
            self._rest(self._key, is_probe=False)


async def _settled(found: bool | Awaitable[bool]) -> bool:
    return found if isinstance(found, bool) else await found


async def _authorized(candidate: Candidate, encoded: Awaitable[BackendTranslation]) -> BackendTranslation:
    """Waits for a cloud's credentials, leaving some of --hook-timeout for another backend."""
    try:
        async with asyncio.timeout(candidate.backend.provider.limits.hook_timeout / 2):
            return await encoded
    except TimeoutError:
        message = f'The credentials for the backend "{candidate.backend.name}" did not come in time.'
        raise Reject(504, message, code="backend_timeout") from None


def _why_skipped(refusal: Reject) -> str:
    if reason := _SKIPS.get(refusal.code):
        return reason
    return "no_credentials" if refusal.status >= 500 else "over_budget" if refusal.status == 429 else "unsuitable"


def _rank(failure: Failure) -> tuple[int, float]:
    """Of two rate limits, the client should hear of the one that ends first."""
    return list(Cause).index(failure.cause or Cause.BAD_REQUEST), retry_after(failure.response.headers)
