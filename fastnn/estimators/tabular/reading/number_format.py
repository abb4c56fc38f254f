"""Numbers, and numbers written as text: 1,200.50, 1.200,50 €, (35), 5% or 12 kg."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np

from fastnn.estimators.tabular.reading.frames import RawColumn
from fastnn.support.arrays import Array

HUGE = 1e150  # stands in for anything larger, so that differences and squares stay finite
CURRENCIES = "$€£¥₹₩₽₺₪₫₱฿"
SIGNS = frozenset(("", "%", *CURRENCIES))  # the units that are no words
POINT_CURRENCIES = frozenset("$£¥₹")  # whose users write a decimal point
TRUTHS = {"true": 1.0, "false": 0.0}
OTHER_MARK = {".": ",", ",": "."}

PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?inf(inity)?", re.IGNORECASE)
UNIT_WORD = r"[^\W\d_]{1,12}(?:(?<=[mt])[23])?"  # also m2 and ft3
AMOUNT = re.compile(
    rf"(?P<sign>[-+]?)(?P<prefix>[{CURRENCIES}]|[A-Z]{{1,2}}\$|USD|EUR|GBP|CHF|)"
    r" ?(?P<inner_sign>-?)(?P<digits>[\d.,]([\d.,' ]*\d)?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<suffix>[%{CURRENCIES}]|°|°?{UNIT_WORD}(?:[/ ]{UNIT_WORD})?|)"
)
# Thousands come in threes, or in India in twos before the last three.
DIGITS = {
    mark: re.compile(rf"([1-9]\d{{0,2}}([{other}' ]\d\d\d?)*[{other}' ]\d{{3}}|\d*)([{mark}]\d+)?")
    for mark, other in OTHER_MARK.items()
}
TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
BOUND = re.compile(r"[<>≤≥~]=?(.+)|(.+)\+")


class Amount(NamedTuple):
    digits: str  # as written
    unit: str
    readings: dict[str, float]  # its value, by each decimal mark that it can have

    @property
    def ambiguous(self) -> bool:
        """As 1,234 and 1.234 are."""
        return len(set(self.readings.values())) > 1


def read_amount(text: str) -> Amount | None:
    if not text.isascii():  # it may have wide digits or narrow spaces
        text = unicodedata.normalize("NFKC", text).translate(TO_ASCII)
    text = text.strip()
    # Accountants write a minus as (35), $(35) or 35-.
    if text.endswith(")") and text.lstrip(CURRENCIES + " ").startswith("("):
        text = "-" + text[:-1].replace("(", "", 1)
    elif text.endswith("-"):
        text = "-" + text[:-1]
    parts = AMOUNT.fullmatch(text)
    if parts is None:
        return None
    sign = "-" if "-" in (parts["sign"], parts["inner_sign"]) else ""
    digits, exponent = parts["digits"], parts["exponent"] or ""
    readings = {}
    for mark, pattern in DIGITS.items():
        if pattern.fullmatch(digits) and not (exponent and OTHER_MARK[mark] in digits):
            bare = digits.replace(OTHER_MARK[mark], "").replace(" ", "").replace("'", "")
            readings[mark] = float(sign + bare.replace(mark, ".") + exponent)
    unit = (parts["prefix"] + parts["suffix"]).lower()
    if len(unit) > 2:  # "months" are "month", but "ms" are not "m"
        unit = unit.removesuffix("s")
    return Amount(digits, unit, readings) if readings else None


@dataclass(frozen=True)
class NumberFormat:
    """Most text can be read in one way only. The marks settle the rest, such as 1,234."""

    decimal_mark: str = "."
    thousands_mark: str = ""
    unit: str = ""  # which a value may carry or omit
    # All of training looked like 1,234. It was read as thousands, which is harmless while later
    # values are written alike. A smaller value would show that the comma may have been decimal.
    only_thousands: bool = False

    @classmethod
    def fit(cls, texts: list[str], decimal_mark: str = "") -> Self:
        """From the column's distinct texts. A given `decimal_mark` is taken on trust."""
        if not decimal_mark and _are_plain(texts):
            return cls()
        amounts = [amount for amount in map(read_amount, texts) if amount]
        unit = _common_unit(amounts)
        if decimal_mark:
            return cls(decimal_mark, OTHER_MARK[decimal_mark], unit)
        amounts = [amount for amount in amounts if amount.unit in ("", unit)]
        ambiguous = [amount.digits for amount in amounts if amount.ambiguous]
        proven = {
            mark for amount in amounts if len(amount.readings) == 1 for mark in amount.readings
        }
        if len(proven) == 1:
            (mark,) = proven
            grouped = unit in POINT_CURRENCIES or any(OTHER_MARK[mark] in a.digits for a in amounts)
            return cls(mark, OTHER_MARK[mark] if grouped else "", unit)
        if not ambiguous:
            return cls(".", "," if unit in POINT_CURRENCIES and not proven else "", unit)
        has_commas, has_points = (any(mark in digits for digits in ambiguous) for mark in ",.")
        has_bare = any(len(a.digits) > 1 and a.digits.isdecimal() for a in amounts)
        if proven or (has_points and (has_commas or has_bare)):
            raise ValueError(
                f"nothing shows whether {ambiguous[0]!r} has a decimal mark or a thousands mark. "
                'Give it the type "decimal_point" or "decimal_comma" in column_types'
            )
        if has_points:
            return cls(".", "", unit)
        has_small = any(amount.digits.isdecimal() for amount in amounts)
        return cls(".", ",", unit, only_thousands=not has_small and unit not in POINT_CURRENCIES)

    def parse(self, value: Any) -> float | None:
        """None for what is no number."""
        if isinstance(value, str):
            number = self._parse_text(value)
        elif isinstance(value, (Real, Decimal, np.bool_)) and not isinstance(value, np.timedelta64):
            number = _as_float(value)
        else:
            return None
        if number is not None and self.only_thousands and abs(number) < 1000:
            raise ValueError(
                "in training every value looked like 1,234, so the comma may have been a decimal "
                'mark. Fit again with the type "decimal_point" or "decimal_comma" in column_types'
            )
        return None if number is None else max(min(number, HUGE), -HUGE)

    def _parse_text(self, text: str) -> float | None:
        if self.decimal_mark == "." and PLAIN.fullmatch(text):
            return float(text)
        amount = read_amount(text)
        if amount is None:
            word = text.strip().lower()
            return float(word) if PLAIN.fullmatch(word) else TRUTHS.get(word)
        if amount.unit not in ("", self.unit) and (self.unit or amount.unit not in CURRENCIES):
            return None
        if not amount.ambiguous:
            return next(iter(amount.readings.values()))
        if ("," if "," in amount.digits else ".") in (self.decimal_mark, self.thousands_mark):
            return amount.readings[self.decimal_mark]
        raise ValueError("training did not show whether that is a decimal mark or a thousands mark")

    def parse_word(self, word: str) -> float | None:
        """The number in a bound, such as <20 or 65+."""
        bound = BOUND.fullmatch(word.strip())
        amount = read_amount(bound[1] or bound[2]) if bound else None
        number = amount.readings.get(self.decimal_mark) if amount else None
        return None if number is None else max(min(number, HUGE), -HUGE)

    def convert(self, column: RawColumn) -> Array | None:
        """The whole column at once, if its dtype allows."""
        if column.dtype_kind not in "biuf" or self.only_thousands:
            return None
        return np.asarray(column.values, np.float64).clip(-HUGE, HUGE)

    def describe(self) -> list[str]:
        comma = ["decimal comma"] if self.decimal_mark == "," else []
        return comma + ([f"in {self.unit}"] if self.unit else [])


def _as_float(value: Any) -> float:
    try:
        return float(value)
    except OverflowError:  # Python's integers have no limit
        return HUGE if value > 0 else -HUGE


def _are_plain(texts: list[str]) -> bool:
    """Whether all are written as Python writes numbers, and some prove the point decimal."""
    if not all(map(PLAIN.fullmatch, texts)):
        return False
    decimals = {len(text.partition(".")[2]) for text in texts}
    return decimals != {0, 3}


def _common_unit(amounts: list[Amount]) -> str:
    """A sign may be left off. Letters may not: among 950 and 1.2k, the k is no unit."""
    for unit, count in Counter(a.unit for a in amounts if a.unit).most_common(1):
        if unit in SIGNS or count >= 0.99 * len(amounts):
            return unit
    return ""
