"""One model's rates, and what a reply costs at them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from payload_plugins.tokens.count import Count

Rates = Mapping[str, float]  # for one of each unit
# Each kind of token, before the kinds that it is a part of. Without a rate of its own, it costs what the first does.
PART_OF = {
    "cache_audio_read_tokens": ("cache_read_tokens", "input_audio_tokens", "input_tokens"),
    "cache_image_read_tokens": ("cache_read_tokens", "input_image_tokens", "input_tokens"),
    "cache_write_1h_tokens": ("cache_write_tokens", "input_tokens"),
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "input_audio_tokens": ("input_tokens",),
    "input_image_tokens": ("input_tokens",),
    "input_video_tokens": ("input_tokens",),
    "output_audio_tokens": ("output_tokens",),
    "output_image_tokens": ("output_tokens",),
    "output_video_tokens": ("output_tokens",),
    "output_reasoning_tokens": ("output_tokens",),
}

REPORTED = "reported_dollars"  # the vendor's own figure for a reply


def rate_of(unit: str, rates: Rates) -> float | None:
    return next((rates[name] for name in (unit, *PART_OF.get(unit, ())) if name in rates), None)


@dataclass(frozen=True, slots=True)
class Price:
    """Past the input tokens of an entry in `long_context`, all of a request is billed at that entry's rates."""

    rates: Rates
    source: str
    long_context: tuple[tuple[int, Rates], ...] = ()
    vendor: str = ""  # who runs the model, by the list's name for them, if it is not self-hosted
    lacks_option: str = ""  # a dearer way of serving that was asked for, and that these rates are not for
    scale: float | None = None  # how these rates stand to the list's, if that has the model
    of_other_model: Callable[[str], "Price | None"] = field(default=lambda _: None, compare=False, repr=False)

    @property
    def is_free(self) -> bool:
        return not any(self.rates.values())

    @property
    def output_per_million(self) -> float:
        return self.rates.get("output_tokens", 0) * 1e6

    def cost(self, count: Count) -> float:
        if count.is_nothing:
            return 0
        if REPORTED in self.rates and REPORTED in count.units:
            return round(count.units[REPORTED] * self.rates[REPORTED], 12)
        total = 0.0
        if count.side_work:
            for model, side in count.side_work:
                price = self.of_other_model(model) if model else None
                total += (price or self)._cost_of_tokens(side)  # noqa: SLF001
            count = count.without_side_work()
        return round(total + self._cost_of_tokens(count) + self.rates.get("requests", 0), 12)

    def _cost_of_tokens(self, count: Count) -> float:
        rates = self.rates
        for start, dearer in self.long_context:
            if count.input_tokens > start:
                rates = dearer
        if not (count.cached_tokens or count.cache_write_tokens or count.reasoning_tokens or count.units):
            return count.input_tokens * rates.get("input_tokens", 0) + count.output_tokens * rates.get(
                "output_tokens", 0
            )
        amounts = count.amounts()
        for unit in PART_OF:
            if unit in rates and (amount := amounts.get(unit)):
                for whole in PART_OF[unit]:
                    amounts[whole] = max(amounts.get(whole, 0) - amount, 0)
        total = 0.0
        for unit, amount in amounts.items():
            total += amount * rates.get(unit, 0)
        return total
