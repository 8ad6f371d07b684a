from collections.abc import Mapping

from payload_processor import CycleState, InferenceRequest, InferenceResponse, Parameters, Profile, Reject


class TiersParameters(Parameters):
    teams: dict[str, str]
    """The profile of each team."""


class Tiers:
    """Admits known teams, and gives each its profile."""

    def __init__(self, parameters: TiersParameters) -> None:
        self._teams = parameters.teams

    def pre_process(self, state: CycleState, request: InferenceRequest) -> None:
        team = request.headers.get("x-team")
        if team not in self._teams:
            raise Reject(403, "The header x-team must name a known team.")
        state["team"] = team  # a string key, since other plugins read it

    def pick(self, state: CycleState, request: InferenceRequest, profiles: Mapping[str, Profile]) -> Profile:
        return profiles[self._teams[state["team"]]]

    def process_response_headers(self, state: CycleState, response: InferenceResponse) -> None:
        if state.profile:
            response.headers["x-tier"] = state.profile.name
