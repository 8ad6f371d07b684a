"""What a provider's bill depends on, beyond the token counts in `Usage`."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from payload_processor.api.content.events import Usage


class SideWork(NamedTuple):
    """Work that is billed as a call of its own, such as an advisor's. `model` is "" for the one that answered.

    If `is_in_usage`, the reply's `Usage` includes these tokens.
    """

    model: str
    usage: Usage
    billing: "Billing"
    is_in_usage: bool = True


@runtime_checkable
class DescribesPrices(Protocol):
    def describe_prices(self) -> tuple[list[tuple[str, str]], list[str]]:
        """For `check`: models with their prices, and warnings."""


class Billing:
    """Serves one reply, and fills up as that is read.

    `units` has the names in docs/guides/prices.md. `options` holds the `service_tier`, `speed` and `inference_geo`
    at which the reply says that it was served.
    """

    __slots__ = ("options", "side_work", "units")

    def __init__(self) -> None:
        self.units: dict[str, float] = {}
        self.options: dict[str, str] = {}
        self.side_work: tuple[SideWork, ...] = ()

    def count(self, unit: str, amount: Any) -> None:
        """Sets the total of a unit. Anything but a positive number is ignored, so pass what the reply has."""
        if type(amount) in (int, float) and 0 < amount < 2**53:
            self.units[unit] = amount

    def add(self, unit: str) -> None:
        self.units[unit] = self.units.get(unit, 0) + 1

    def served_at(self, option: str, value: Any) -> None:
        if type(value) is str and 0 < len(value) <= 64:
            self.options[option] = value.lower()
