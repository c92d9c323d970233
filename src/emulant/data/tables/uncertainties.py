"""Which columns or variables hold a value's errors, and the standard error that they add up to."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from operator import add, or_
from statistics import NormalDist

import numpy as np
import xarray as xr

from emulant.data.tables import vocabulary as words
from emulant.data.tables.columns import CACHED_NAMES, bare_name, to_paste
from emulant.data.units import factor
from emulant.errors import InputError

_ROLES = (words.ERROR, words.FILLER, *words.LIMITS)
_QUALIFIERS = (words.ERROR_SOURCE, words.TOTAL, re.compile(r"(?<![\d-])\d{1,3}\s*%?\s*$"))
_ROUNDING = 0.1  # Errors are published with two digits, so a total fits its parts no better.
_PERCENT = ("%", "percent")
_ENDS_IN_PERCENT = re.compile(r"[^\d\s]\s*%$")  # As in err%, but not in 95%.
_LEVEL = re.compile(r"(\d[\d.,]*) ?%|(?:unc|err)[a-z]*[_ ]?(68|90|95|99)\b", re.I)
# As in 2-sigma and 2SE. The digit of CO2_sigma or of site_2_sd is part of another name.
_SIGMAS = re.compile(
    r"(?<![a-z\d])(\d)(?:[- _]?(?:sigma|σ)|s\.?[de]m?(?![a-z]))|^(\d) s\.?[de]", re.I
)


@dataclass(frozen=True)
class Term:
    """One error: a column of its sizes, or a lower and an upper column."""

    columns: tuple[str, ...]
    limits: bool = False  # Whether a pair may be an interval's ends, and not distances from it.

    @property
    def name(self) -> str:
        """The name of the first column, without its sign."""
        signed = len(self.columns) == 2 and not self.limits
        name = bare_name(self.columns[0])
        return words.SIGNS[0].sub("", name) if signed else name

    @property
    def has_source(self) -> bool:
        """Whether it is one part of the error, as a systematic error is."""
        signed = len(self.columns) == 2 and not self.limits
        return signed or bool(words.ERROR_SOURCE.search(self.name))


@lru_cache(CACHED_NAMES)
def stem(name: str, *ignored: re.Pattern[str]) -> str:
    """Return the letters and digits of a name that the `ignored` words leave."""
    name = re.sub(r"[(（].*[)）]", "", bare_name(name))
    for pattern in ignored:
        name = pattern.sub("", name)
    return re.sub(r"[\W_]", "", name).casefold()


@lru_cache(8)
def pairs(columns: tuple[str, ...], ends: tuple[re.Pattern[str], ...]) -> list[tuple[str, str]]:
    """Pair the columns whose names differ only in the words for a lower and an upper end."""
    lower, upper = (
        [(stem(c, end, words.FILLER), c) for c in columns if end.search(bare_name(c))]
        for end in ends
    )
    exact = dict(reversed(upper))
    loose = {re.sub(r"\d", "", key): c for key, c in reversed(upper)}  # As in lower_5 and upper_95.
    twins = ((c, exact.get(key) or loose.get(re.sub(r"\d", "", key))) for key, c in lower)
    return [(column, twin) for column, twin in twins if twin and twin != column]


def terms_among(columns: Sequence[str]) -> list[Term]:
    """Return the errors among numeric columns, whichever values they belong to."""
    signed = (pair for pair in pairs(tuple(columns), words.SIGNS) if not _is_direction(pair[0]))
    terms = [Term(pair) for pair in signed]
    terms += [Term(pair, limits=True) for pair in pairs(tuple(columns), words.LIMITS)]
    paired = {column for term in terms for column in term.columns}
    places = {bare_name(column): k for k, column in enumerate(columns)}
    single = (column for column in columns if column not in paired)
    terms += [Term((c,)) for c in single if words.ERROR.search(bare_name(c)) or _base(c) in places]
    return sorted(terms, key=lambda term: places[bare_name(term.columns[0])])


def stated_terms(columns: Sequence[str]) -> list[Term]:
    """Return the errors in columns that the user has listed."""
    terms = [term for term in terms_among(columns) if len(term.columns) == 2]
    paired = {column for term in terms for column in term.columns}
    return terms + [Term((column,)) for column in columns if column not in paired]


def _is_direction(column: str) -> bool:
    """Whether a name such as flux_down tells which way a quantity goes, and is no error."""
    return bool(re.search("down|dn", column, re.I)) and not words.ERROR.search(column)


def _base(column: str) -> str | None:
    """Return the name y, of which a name such as yse, yerr, dy or e_y could be the error."""
    match = re.fullmatch(r"(.+?)(?:se|sd|err|ERR)|(?:e_|Δ)(.+)|d([xyz])", bare_name(column))
    return match and (match[1] or match[2] or match[3])


def terms_of(value: str, columns: Sequence[str], alone: bool) -> list[Term]:
    """Return a value's errors, and refuse to overlook one that no other column claims.

    An error that names no quantity belongs to the one that it follows, or to one that is `alone`.
    """
    own, adjacent, apart = list[Term](), list[Term](), list[Term]()
    like_error = value if value in error_columns(tuple(columns)) else None  # Such as sigma.
    for term, owners, before in _claims(tuple(columns), like_error):
        unnamed = not owners and (term.has_source or not stem(term.name, *_ROLES, *_QUALIFIERS))
        if value in owners or (unnamed and (before == value or alone)):
            own.append(term)
        elif not owners and not _hints_elsewhere(term, value, columns):
            (adjacent if before == value else apart).append(term)
    if doubtful := adjacent or ([] if own else apart):
        listing = [column for term in own + doubtful for column in term.columns]
        raise InputError(
            f"The column {doubtful[0].columns[0]!r} may hold errors of {value!r}. List those that "
            f"are its absolute errors, as in sd={to_paste(listing)}, or name its limits with "
            "limits=. Otherwise give sd= a number, or sd=[] for none."
        )
    return _rivals_settled(value, own)


def _hints_elsewhere(term: Term, value: str, columns: Sequence[str]) -> bool:
    """Whether an error's name is part of other columns' but not the value's, as in C14ERR."""
    key = stem(term.name, *_ROLES)
    others = set(columns) - error_columns(tuple(columns))
    return key not in stem(value) and any(key in stem(column) for column in others)


@lru_cache(2)
def error_columns(columns: tuple[str, ...]) -> set[str]:
    """Return those of some numeric columns that hold errors or limits."""
    return {column for term in terms_among(columns) for column in term.columns}


@lru_cache(2)
def _claims(
    columns: tuple[str, ...], value: str | None
) -> list[tuple[Term, list[str], str | None]]:
    """Return each error but the `value`, the columns that it names, and the one that it follows."""
    terms = [term for term in terms_among(columns) if value not in term.columns]
    errors = {column for term in terms for column in term.columns}
    measured, before = list[str](), dict[str, str | None]()
    for column in columns:
        before[column] = measured[-1] if measured else None
        measured += [] if column in errors else [column]
    return [(term, _named_owners(term, measured), before[term.columns[0]]) for term in terms]


def _named_owners(term: Term, measured: Sequence[str]) -> list[str]:
    """Return the columns that an error's name refers to, as conc_sd does to conc or conc_mg_l."""
    base = _base(term.columns[0]) if len(term.columns) == 1 else None
    if base and (same := [column for column in measured if bare_name(column) == base]):
        return same
    for ignored in (_ROLES, (*_ROLES, *_QUALIFIERS)):
        key = stem(term.name, *ignored)
        if key and (same := [column for column in measured if stem(column, *ignored) == key]):
            return same
    longer = [column for column in measured if key and stem(column, *_ROLES).startswith(key)]
    return longer if len(longer) == 1 else []


def _rivals_settled(value: str, terms: list[Term]) -> list[Term]:
    """Parts of an error add up, but two statements of the whole error do not."""
    if totals := [term for term in terms if _is_total(term, value)]:
        terms = totals
    if any(not term.limits and not term.has_source for term in terms):
        terms = [term for term in terms if not term.limits or term.has_source]
    whole = [term for term in terms if not term.has_source or _is_total(term, value)]
    if len(whole) > 1:
        found = [column for term in whole for column in term.columns]
        raise InputError(
            f"Any of {found} could be the errors of {value!r}. Choose with sd= or limits=, or "
            "list several in sd= to add them in quadrature."
        )
    return terms


def _is_total(term: Term, value: str) -> bool:
    return len(words.TOTAL.findall(term.name)) > len(words.TOTAL.findall(value))


def standard_errors(
    value: xr.Variable,
    terms: Sequence[Term],
    read: Callable[[str], xr.Variable],
    level: float | None,
    stated: bool,
) -> tuple[xr.Variable, list[Term]]:
    """Add errors in quadrature, and return the terms that count.

    Unless they are `stated`, a term that is the sum of the others is their total and counts alone.
    """
    sizes = [_size(value, term, list(map(read, term.columns)), level) for term in terms]
    units = sizes[0].attrs.get("units")
    if len(sizes) == 1:
        return sizes[0], list(terms)
    for term, size in zip(terms, sizes, strict=True):
        if (size < 0).any():
            raise InputError(
                f"The error {term.columns[0]!r} is negative. Correct it, declare it with missing=, "
                "or name the errors with sd=."
            )
    sizes = [size * factor(size.attrs.get("units"), units, "the errors") for size in sizes]
    total = None if stated else _total(sizes)
    counted = range(len(sizes)) if total is None else [total]
    sd = _in_quadrature([sizes[k] for k in counted])
    sd.attrs = {"units": units} if units else {}
    return sd, [terms[k] for k in counted]


def _in_quadrature(sizes: Sequence[xr.Variable]) -> xr.Variable:
    """A blank among several errors means none of that kind. All blank is not known."""
    squares = reduce(add, (size.copy(data=np.nan_to_num(size)) ** 2 for size in sizes))
    known = reduce(or_, (~np.isnan(size) for size in sizes))
    return xr.Variable(squares.dims, np.sqrt(np.where(known, squares, np.nan)))


def _total(sizes: Sequence[xr.Variable]) -> int | None:
    """Return which error, if any, is the sum of two or more others, plainly or in quadrature."""
    for k, size in enumerate(sizes if len(sizes) > 2 else ()):
        rest = [other for other in sizes if other is not size]
        for summed in (_in_quadrature(rest), reduce(add, rest)):
            if size.notnull().any() and not (abs(summed - size) > _ROUNDING * size).any():
                return k
    return None


def _size(
    value: xr.Variable, term: Term, columns: Sequence[xr.Variable], level: float | None
) -> xr.Variable:
    """Return one term as a standard error. An asymmetric one counts with the mean of its sides."""
    units, own = columns[0].attrs.get("units"), value.attrs.get("units")
    interval = term.limits and _is_interval(value, term, *columns)
    mixed = units != columns[-1].attrs.get("units") and "units" in columns[-1].attrs
    if mixed or (interval and units in _PERCENT and own not in (None, *_PERCENT)):
        raise InputError(
            f"The columns {list(term.columns)} and their values do not have the same units. State "
            "those of each with units={...}."
        )
    if interval:
        half = abs(columns[1] - columns[0]) / 2
    else:
        half = columns[0] if len(columns) == 1 else (abs(columns[0]) + abs(columns[1])) / 2
    size = half / _coverage_factor(term.columns, level, interval)
    if not interval and is_percentage(term.name, units, own):
        size, units = size * abs(value) / 100, own
    size.attrs = {"units": units or own} if units or own else {}
    return size


def is_percentage(name: str, units: object, units_of_values: object) -> bool:
    """Whether errors of this name and these units are percentages of each value."""
    in_percent = units in _PERCENT or _ENDS_IN_PERCENT.search(name)
    if in_percent and not units_of_values:
        raise InputError(
            f"The errors {name!r} are in %, and their values have no units. Give units='%' if "
            "those are in % too. With any other units, the errors are taken as a percentage of "
            "each value."
        )
    return bool(in_percent) and units_of_values not in _PERCENT


def _is_interval(value: xr.Variable, term: Term, first: xr.Variable, second: xr.Variable) -> bool:
    """Tell limits, which have the values between them, from a lower and an upper error."""
    outside = ((first - value) * (second - value) > 0).sum()
    if 2 * outside <= value.notnull().sum():
        return True
    if words.ERROR.search(term.name) or (first.attrs.get("units") in _PERCENT):
        return False
    if first.attrs.get("units") != value.attrs.get("units") and "units" in first.attrs:
        return True  # They cannot be compared as they stand.
    raise InputError(
        f"Most values do not lie between {term.columns[0]!r} and {term.columns[1]!r}, so those "
        "are not their limits. Name the errors with sd= or limits=, or give sd=[] for none."
    )


def _coverage_factor(names: Sequence[str], level: float | None, interval: bool) -> float:
    """Return how many standard errors a half-width is, by `level` or by what its names state."""
    stated = map("".join, _LEVEL.findall(" ".join(names)))
    percents = [float(text.replace(",", ".")) / 100 for text in stated]
    if level is None and percents:
        level = float(np.ptp(percents)) or percents[0]
    sigmas = _SIGMAS.search(names[0])
    if level is None and (sigmas or not interval):
        return float(sigmas[1] or sigmas[2]) if sigmas else 1.0
    if level is None or not 0 < level < 1:
        raise InputError(
            f"The probability between the limits {list(names)} is {level or 'not stated'}. "
            "Give it as a fraction, such as level=0.95."
        )
    return NormalDist().inv_cdf((1 + level) / 2)
