"""The ways in which people write numbers and times.

Each function takes an Arrow array of text, and gives null for a cell that is not so spelled.
"""

import re
from argparse import Namespace
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import numpy as np

from gpuboost.cli.sheets import pa, pc

MARKS = {"point": (".", ","), "comma": (",", ".")}
"""The mark before the fraction, and the one between thousands."""
CURRENCIES = "$€£¥₹"

DAY = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    r"|\d\d?[-/. ]+[a-z]{3,9}[-/., ]+(?:\d{4}|\d\d)|[a-z]{3,9}[-/. ]+\d\d?[-/., ]+\d{4}"
)
CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)
MOMENT = rf"^(?P<day>{DAY})?(?:(?:^|t|,? +){CLOCK})?$"
ORDERS = {"dmy": "%d %m", "mdy": "%m %d"}
NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%d %B %y")


def as_numbers(text: Any, decimal: str) -> Any:
    """With thousands, one currency, per cent, and accountants' negatives. `text` is lower case."""
    mark, group = MARKS[decimal]
    text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
    for currency in CURRENCIES:
        if pc.any(pc.match_substring(text, currency)).as_py():
            sign = re.escape(currency)
            zero = rf"^({sign} *-|- *{sign})$"  # as a spreadsheet's accounting format shows it
            text = pc.replace_substring_regex(text, zero, "0")
            text = pc.replace_substring_regex(text, rf"^([-(]?){sign} *| *{sign}$", r"\1")
            break
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^(.*\d)-$", r"-\1\2")
    text = pc.replace_substring_regex(text, " ?%$", "e-2")
    between = f"[{group} '\N{RIGHT SINGLE QUOTATION MARK}]"
    whole = rf"\d+|[1-9]\d{{0,2}}({between}\d{{3}})+"
    whole += r"|[1-9]\d?(,\d\d)+,\d{3}" * (group == ",")  # lakhs and crores
    pattern = rf"^[-+]?((({whole})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?|inf|infinity)$"
    text = pc.if_else(pc.match_substring_regex(text, pattern), text, None)
    text = pc.replace_substring(pc.replace_substring_regex(text, between, ""), mark, ".")
    return exact_numbers(text)


def without_mark(number: str) -> str:
    """1.234 as 1234e-3, which is the same number whatever the decimal mark."""
    is_negative, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * is_negative}{''.join(map(str, digits))}e{exponent}"


def exact_numbers(text: Any) -> Any:
    """Floats, but for ids that are too long for them. Raises unless all are plain numbers."""
    floats = text.cast(pa.float64())
    if (pc.max(pc.abs(floats)).as_py() or 0) >= 2**53:
        for dtype in (pa.int64(), pa.uint64()):
            with suppress(pa.ArrowInvalid):
                return text.cast(dtype)
    return floats


def as_times(text: Any, order: str, options: Namespace) -> Any:
    """Dates, dates with times, dates with zones or times of day, whichever most cells are."""
    parts = pc.extract_regex(text, MOMENT)
    day, hour, minute, second, half, zone = (
        pc.struct_field(parts, p).fill_null("") for p in range(parts.type.num_fields)
    )
    hours, halves = _floats(hour), half.to_numpy(zero_copy_only=False)
    is_valid = parts.is_valid().to_numpy(zero_copy_only=False) & (hours < 24)
    hours = np.where(halves == "", hours, hours % 12 + 12 * (halves == "pm"))
    seconds = _each(day, lambda d: _midnight(d, order, options)) - _each(zone, _ahead)
    seconds += 3600 * hours + 60 * _floats(minute)
    is_valid &= ~np.isnan(seconds)
    ticks = np.nan_to_num(seconds).astype(np.int64) * 10**6
    ticks += np.round(_floats(second) * 10**6).astype(np.int64)
    has_day, has_zone = (np.asarray(pc.not_equal(part, "")) for part in (day, zone))
    forms = [
        (pa.timestamp("us"), has_day & ~has_zone),
        (pa.timestamp("us", "UTC"), has_day & has_zone),
        (pa.time64("us"), ~has_day & ~has_zone),
    ]
    dtype, fits = max(forms, key=lambda form: (form[1] & is_valid).sum())
    return pa.array(ticks, mask=~(fits & is_valid)).cast(dtype)


def _floats(digits: Any) -> np.ndarray:
    return pc.utf8_lpad(digits, 1, "0").cast(pa.float64()).to_numpy()


def _each(text: Any, function: Any) -> np.ndarray:
    coded = text.dictionary_encode()
    return np.array(list(map(function, coded.dictionary.to_pylist())), float)[coded.indices]


def _midnight(day: str, order: str, options: Namespace) -> float:
    """In seconds since 1970. Those who write dates with points put the day first."""
    if not day:
        return 0.0
    start = ORDERS[options.date_order or ("dmy" if "." in day else order)]
    words = re.sub(r"[-/., ]+", " ", day).replace("sept ", "sep ")
    forms = ["%Y %m %d"] if day[:4].isdigit() else [f"{start} %Y", f"{start} %y", *NAMED_MONTHS]
    for form in forms:
        with suppress(ValueError):
            date, earliest = datetime.strptime(words, form), options.earliest_year
            if earliest and form.endswith("%y"):
                date = date.replace(year=earliest + (date.year - earliest) % 100)
            return (date - datetime(1970, 1, 1)).total_seconds()
    return np.nan


def _ahead(zone: str) -> float:
    if not zone.startswith(("+", "-")):
        return 0.0
    return int(zone[0] + "60") * (60 * int(zone[1:3]) + int(zone[3:].lstrip(":") or 0))
