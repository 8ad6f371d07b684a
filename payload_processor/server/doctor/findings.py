"""What the doctor finds, and how it is shown."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_PLACES_SHOWN = 3


@dataclass(frozen=True)
class Finding:
    """`on_envoy_gateway` names the field from which that controller makes the setting."""

    where: str = field(compare=False)
    setting: str
    problem: str
    fix: str
    on_envoy_gateway: str = ""
    is_fault: bool = True


def report(findings: Iterable[Finding], *, envoy_gateway: bool) -> Iterator[str]:
    """Lines of text. What is wrong in many places is said once."""
    places: dict[Finding, dict[str, None]] = defaultdict(dict)
    for finding in findings:
        places[finding][finding.where] = None
    for finding in sorted(places, key=lambda finding: not finding.is_fault):
        yield f"{'fault' if finding.is_fault else 'warning'}: {finding.setting}: {finding.problem}"
        where = [place for place in places[finding] if place]
        yield from (f"  in {place}" for place in where[:_PLACES_SHOWN])
        if len(where) > _PLACES_SHOWN:
            yield f"  and in {len(where) - _PLACES_SHOWN} more"
        yield f"  Fix: {finding.fix}"
        if envoy_gateway and finding.on_envoy_gateway:
            yield f"  On Envoy Gateway, that is {finding.on_envoy_gateway}."
        yield ""
    faults = sum(finding.is_fault for finding in places)
    yield f"{_counted(faults, 'fault').capitalize()} and {_counted(len(places) - faults, 'warning')}."


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"
