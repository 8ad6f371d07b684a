"""Who asks, for what must not be shared between clients."""

from payload_processor import CycleState

_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "cookie")


def asker_of(state: CycleState) -> str:
    """The authenticated client, or else the request's credentials. It may hold a key, so store only a digest."""
    if state.client is not None:
        return f"client {state.client}"
    headers = state.request.headers
    return repr([headers.get_all(name) for name in _CREDENTIAL_HEADERS])
