"""How Envoy sends bodies on one stream, and what we can do about it."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from payload_processor.api.errors import Fault
from payload_processor.extproc import ext_proc_pb2 as pb
from payload_processor.extproc import wire

FULL_DUPLEX = pb.FULL_DUPLEX_STREAMED
USABLE_RESPONSE_MODES = (FULL_DUPLEX, pb.BUFFERED, pb.STREAMED)


@dataclass(frozen=True)
class Modes:
    request: pb.BodySendMode = FULL_DUPLEX
    response: pb.BodySendMode = FULL_DUPLEX
    sends_body_early: bool = False

    @staticmethod
    @lru_cache(maxsize=64)
    def of(protocol_config: bytes) -> "Modes":
        config = pb.ProtocolConfiguration.FromString(protocol_config)
        early = config.send_body_without_waiting_for_header_response
        return Modes(config.request_body_mode, config.response_body_mode, early)

    @cached_property
    def override(self) -> bytes | None:
        """What selects full duplex for the response, or None where Envoy is known to ignore it."""
        if self.request == FULL_DUPLEX or self.sends_body_early:
            return None
        return wire.mode_override(self.request, FULL_DUPLEX)

    @cached_property
    def trailers_override(self) -> bytes:
        """What asks for the request's trailers, and keeps both body modes. An `override` after it wins."""
        return wire.mode_override(self.request, self.response)


def mode_name(mode: int) -> str:
    return pb.BodySendMode.Name(mode) if mode in pb.BodySendMode.values() else str(mode)


class WrongMode(Fault):
    """Envoy's filter is set up in a way that would let traffic past a plugin. `advice` is for the operator."""

    def __init__(self, advice: str) -> None:
        super().__init__(500, "The gateway is misconfigured; its log says how.", code="envoy_mode")
        self.advice = advice


def request_body_unavailable(modes: Modes) -> WrongMode:
    return WrongMode(
        f"a plugin needs the request body, but Envoy's request_body_mode is {mode_name(modes.request)}: "
        "set it to BUFFERED or FULL_DUPLEX_STREAMED"
    )


def fallback_unavailable(modes: Modes) -> WrongMode:
    return WrongMode(
        f"a group cannot replace a reply while Envoy's response_body_mode is {mode_name(modes.response)}: "
        "set it to FULL_DUPLEX_STREAMED, or to NONE with allow_mode_override"
    )


def response_body_unavailable(modes: Modes) -> WrongMode:
    return WrongMode(
        f"a plugin needs the response body, but Envoy's response_body_mode is {mode_name(modes.response)} and "
        "cannot be overridden here: set it to FULL_DUPLEX_STREAMED, with response_trailer_mode SEND"
    )
