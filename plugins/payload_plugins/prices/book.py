"""Which price a request pays."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache, partial
from time import time
from typing import TYPE_CHECKING

from payload_plugins.common.destinations import UPSTREAM, Destination, Router
from payload_plugins.common.globs import Globs
from payload_plugins.prices.configured import PriceConfig, Prices, converted, in_proportion
from payload_plugins.prices.price import Price
from payload_plugins.prices.serving import Options, asked_options, honoured
from payload_plugins.tokens.count import Count
from payload_plugins.tokens.tally import answered_by, asked_model
from payload_processor import CycleState, Profile

if TYPE_CHECKING:
    from payload_plugins.prices.listed import Listing

_REMEMBERED = 2048
_FRESH_SECONDS = 1800  # some list prices change with the date, or by the half hour of the day


def routers_of(profile: Profile | None) -> Iterator[Router]:
    return (member.plugin for member in (profile.request if profile else ()) if isinstance(member.plugin, Router))


def destinations(profile: Profile | None, model: str) -> list[Destination]:
    found = (router.destinations(model) for router in routers_of(profile))
    return next(filter(None, found), None) or [Destination(UPSTREAM, model)]


class PriceBook:
    """Serves all requests. With a `list_factor` of None, the list only fills in what configured prices leave unsaid."""

    def __init__(self, configured: Mapping[str, Prices], list_factor: float | None) -> None:
        from payload_plugins.prices import listed  # large, so a config that counts no money is spared it

        self._listed = listed
        self._configured = {
            name: sorted(prices, key=lambda price: price.backends is None) if isinstance(prices, list) else [prices]
            for name, prices in configured.items()
        }
        self._globs = [(Globs([glob]), glob) for glob in configured]
        self._list_factor = list_factor
        self._remembered = lru_cache(_REMEMBERED)(self._of_route)

    @property
    def model_globs(self) -> list[str]:
        return list(self._configured)

    @property
    def backends(self) -> set[str]:
        """Those that the configured prices name."""
        return {name for prices in self._configured.values() for price in prices for name in price.backends or ()}

    def list_for(self, place: Destination) -> str | None:
        """Whose list prices apply there, in words."""
        if self._list_factor is None:
            return None
        if vendor := self._listed.vendor_of(place.server, place.model):
            return f"{vendor}'s"
        return "its maker's" if self._listed.vendor_of(place.server, "claude") else None

    def for_request(self, state: CycleState) -> Price | None:
        """The price of the model that answered. Before a backend is chosen, that of the first one that has a price."""
        request, response = state.request, state.response
        billing = response.billing if response else None
        return self._remembered(
            state.profile,
            asked_model(request),
            state.backend,
            state.backend_model,
            answered_by(state),
            asked_options(request),
            tuple(billing.options.items()) if billing else (),
            time() // _FRESH_SECONDS,
        )

    def final_cost(self, state: CycleState, count: Count) -> float | None:
        """Of the request's final count, which is the same for every plugin. None if its model has no price."""
        if self not in state:
            state[self] = price.cost(count) if (price := self.for_request(state)) else None
        cost: float | None = state[self]
        return cost

    def at(self, state: CycleState, destination: Destination) -> Price | None:
        """What the request would pay there."""
        request, name, sent = state.request, destination.server.name, destination.model
        asked, period = asked_model(request), time() // _FRESH_SECONDS
        return self._remembered(state.profile, asked, name, sent, "", asked_options(request), (), period)

    def _of_route(
        self,
        profile: Profile | None,
        asked: str,
        backend: str | None,
        sent: str | None,
        answered: str,
        asked_to: Options,
        served_at: Options,
        _period: float,
    ) -> Price | None:
        places = destinations(profile, asked)
        chosen = [one for one in places if one.server.name == backend and one.model == (sent or asked)]
        prices = (self.find(one, asked, answered, asked_to, served_at) for one in chosen or places)
        return next(filter(None, prices), None)

    def find(
        self, place: Destination, asked: str, answered: str = "", asked_to: Options = (), served_at: Options = ()
    ) -> Price | None:
        server, now = place.server, datetime.now(UTC)
        vendor = self._listed.vendor_of(server, server.priced_as or place.model)
        listing = self._listing(place, vendor, "" if answered == asked else answered, now)
        options = {**dict(honoured(asked_to, vendor)), **dict(served_at)}
        if found := self._configured_for(place, asked, answered, is_self_hosted=vendor is None):
            own, source = found[1].rates, f'the configured price for "{found[0]}"'
            price = Price(own, source)
            if listing:
                price = in_proportion(own, source, listing.price({}, now), listing.price(options, now))
        elif listing and vendor and self._list_factor is not None:
            price = converted(listing.price(options, now), self._list_factor)
        else:
            return None
        return replace(price, vendor=vendor or "", of_other_model=partial(self._of_helper, place, price))

    def _listing(self, place: Destination, vendor: str | None, answered: str, now: datetime) -> "Listing | None":
        """Without a vendor it is only for proportions, which hold wherever a closed model is served."""
        vendor = vendor or self._listed.maker_of(place.base_model or place.model)
        # Bedrock's price depends on the region in the name that is sent, which its replies leave out.
        names = (place.model, answered) if vendor == "aws" else (answered, place.model)
        return self._listed.find(vendor, (place.server.priced_as or "", *names, place.base_model), now)

    def _configured_for(
        self, place: Destination, asked: str, answered: str, *, is_self_hosted: bool
    ) -> tuple[str, PriceConfig] | None:
        under = partial(self._under, backend=place.server.name)
        if not place.is_stand_in or place.model == asked:
            return under(asked) or under(answered) or under(place.model)
        if found := under(place.model) or (None if answered == asked else under(answered)):
            return found
        # A group's own backends serve the model that was asked for, under their names for it. A fallback does not.
        found = None if place.is_fallback else under(asked)
        return found if found and (is_self_hosted or any(found[1].rates.values())) else None

    def _under(self, model: str, backend: str) -> tuple[str, PriceConfig] | None:
        """The price under this very name, else under the first glob that matches."""
        if not model:
            return None
        for name in (model, *(glob for globs, glob in self._globs if model in globs)):
            for price in self._configured.get(name, ()):
                if price.backends is None or backend in price.backends:
                    return name, price
        return None

    def _of_helper(self, place: Destination, main: Price, model: str) -> Price | None:
        """The price of a model that works for another, as an advisor does. It keeps the list's proportion to that."""
        server = place.server._replace(priced_as=None)
        if price := self.find(Destination(server, model), model):
            return price
        now = datetime.now(UTC)
        listing = self._listed.find(main.vendor or self._listed.maker_of(model), [model], now)
        return converted(listing.price({}, now), main.scale) if listing and main.scale is not None else None
