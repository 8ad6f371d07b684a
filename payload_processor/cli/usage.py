"""`usage`: what was spent, from the ledger."""

import argparse
import re
import sys
from calendar import monthrange
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from math import fsum
from typing import Any

from payload_processor.api.contracts.spending import DailyTotal
from payload_processor.cli.rows import print_rows
from payload_processor.server.settings import Settings, SettingsError
from payload_processor.server.spending import read_spending

_FIELDS = ("client", "user", "model", "day")
_COUNTS = ("requests", "input_tokens", "output_tokens")


def usage(arguments: argparse.Namespace, settings: Settings) -> int:
    by = list(dict.fromkeys(re.findall(r"[^\s,]+", arguments.by.lower())))
    if not by or not set(by) <= set(_FIELDS):
        raise SettingsError(f"--by={arguments.by}: expected some of {','.join(_FIELDS)}")
    spending = read_spending(settings, *_days(arguments))
    if spending.first > spending.last:
        raise SettingsError(f"the report would begin on {spending.first}, after its end on {spending.last}")
    groups: dict[tuple[str | None, ...], list[DailyTotal]] = defaultdict(list)
    for total in spending.totals:
        groups[tuple(getattr(total, name) for name in by)].append(total)
    order = sorted(groups, key=lambda names: [name or "" for name in names])
    rows = [dict(zip(by, names, strict=True)) | _sums(groups[names]) for names in order]
    if arguments.format == "table":
        print(f"From {spending.first} to {spending.last}\n")
        rows.append(dict.fromkeys(by, "") | {by[0]: "total"} | _sums(spending.totals))
    print_rows(rows, [*by, *_COUNTS, "cost"], arguments.format)
    _warn_of_unpriced(spending.totals)
    return 0


def _sums(totals: Sequence[DailyTotal]) -> dict[str, Any]:
    counts = {name: sum(getattr(total, name) for total in totals) for name in _COUNTS}
    return counts | {"cost": round(fsum(total.cost for total in totals), 9)}


def _warn_of_unpriced(totals: Iterable[DailyTotal]) -> None:
    if unpriced := [total for total in totals if total.unpriced]:
        models = ", ".join(map(repr, sorted({total.model for total in unpriced})[:10]))
        count = sum(total.unpriced for total in unpriced)
        print(f"warning: the cost leaves out {count} of the requests, which had no price: {models}", file=sys.stderr)


def _days(arguments: argparse.Namespace) -> tuple[date | None, date | None]:
    if arguments.month is None:
        return _day("--from", arguments.first), _day("--to", arguments.last)
    if arguments.first or arguments.last:
        raise SettingsError("give either --month, or --from and --to")
    with suppress(ValueError):
        if found := re.fullmatch(r"(\d{4})-(\d\d?)", arguments.month.strip()):
            first = date(int(found[1]), int(found[2]), 1)
            return first, first.replace(day=monthrange(first.year, first.month)[1])
    raise SettingsError(f"--month={arguments.month}: expected a month such as 2027-01")


def _day(flag: str, text: str | None) -> date | None:
    if text is None:
        return None
    with suppress(ValueError):
        if found := re.fullmatch(r"(\d{4})-(\d\d?)-(\d\d?)", text.strip()):
            return date(*map(int, found.groups()))
    raise SettingsError(f"{flag}={text}: expected a day such as 2027-01-31")
