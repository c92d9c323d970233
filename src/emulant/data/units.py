"""Conversion between the units that files state."""

import re
from itertools import product

from emulant.errors import InputError

_DEGREES = r"(?:°|º|deg(?:rees?)?)[ _.]?"
_CELSIUS = re.compile(rf"{_DEGREES}C(?:elsius)?\b|\bcelsius\b|℃|^C$", re.IGNORECASE)
_FAHRENHEIT = re.compile(rf"{_DEGREES}F(?:ahrenheit)?\b|\bfahrenheit\b", re.IGNORECASE)
_SPELLINGS = (  # Pint refuses these, or reads an absolute temperature, a logarithm or a picopint.
    (_CELSIUS, "K"),
    (_FAHRENHEIT, "degR"),
    (re.compile(rf"(?:{_DEGREES})?\bkelvins?\b|{_DEGREES}K(?:elvin)?\b", re.IGNORECASE), "K"),
    (re.compile(r"\bdecade ?(?:\^|\*\*)?-1"), "/ decade"),
    (re.compile(r"\bdecades?\b"), "(10 year)"),
    (re.compile(r"\bcfs\b"), "(ft**3 / s)"),
    (re.compile(r"\bcumecs?\b"), "(m**3 / s)"),
    (re.compile(r"\bTorr\b"), "torr"),
    (re.compile(r"^(?:rpm|(?:r|rev|revs) ?/ ?min)$", re.IGNORECASE), "rpm"),
    (re.compile(r"\bppmv\b"), "ppm"),
    (re.compile(r"\bppbv?\b"), "(1e-3 ppm)"),
    (re.compile(r"\bpptv?\b"), "(1e-6 ppm)"),
    (re.compile(r"^(?:per ?|/)mill?e?$|^o/oo$", re.IGNORECASE), "0.001"),
    (re.compile(r"^(?:-|fraction|unitless|none)$", re.IGNORECASE), "1"),
    (re.compile(r"^percnt$", re.IGNORECASE), "percent"),
    (re.compile(r"\b([md])b\b"), r"\1bar"),  # Not the barn.
    (re.compile(r"\bDU\b|\bDobson(?: units?)?\b", re.IGNORECASE), "(0.4462 mmol / m**2)"),
    (re.compile(r"\b([muµμn]?)eq\b"), r"\1mol"),  # Of charge.
    (re.compile(r"\bmolec(?:ules?)?\b"), "particle"),
)
# Practical salinity is close to grams per kilogram, and is written with any of these units.
_SALINITY = re.compile(r"psu|pss(?:-?78)?", re.IGNORECASE)
_PER_THOUSAND = re.compile(r"0?\.001|1\.?0*e-0*3|g ?/ ?kg|g kg\^?-1|‰|per ?mill?e?", re.IGNORECASE)
# An amount of one element or compound, as in PgC and mmol N.
_SUBSTANCE = re.compile(
    r"\b([numµμkMGTP]?(?:g|t|mol)) ?(CO2|CH4|N2O|O2|Si|Fe|Chl|[CNPS])\b(?![-^])"
)
# Frequencies that count turns, where the other side is a speed of rotation. s-1 may count radians.
_CYCLES = re.compile(r"[mkMG]?Hz|1 ?/ ?min|min\^?-1|min⁻¹")
_RUN_TOGETHER = re.compile(r"(?<![a-zA-Z])(k?g|[mk]?W|[kM]?J|m?mol|mm|m|K)(?=(?:c?m|s|d|yr)\^?-\d)")


def factor(source: object, target: object, what: str, quantity: str = "") -> float:
    """Return the number that turns a difference in `source` units into `target` units.

    Units that are not stated are taken to agree. `what` names the quantity in a refusal, and any
    names of the `quantity` tell salinity from a gas.
    """
    texts = ["" if units is None else str(units).strip() for units in (source, target)]
    if not all(texts) or texts[0] == texts[1]:
        return 1.0
    failure = None
    substances = {found[1] for text in texts for found in _SUBSTANCE.findall(text)}
    old, new = map(_spelt, _as_salinity(texts, quantity))
    for pair in product(_readings(old), _readings(new)) if len(substances) < 2 else ():
        try:
            return _ratio(*pair)
        except Exception as error:  # Pint's parser raises many unrelated classes.
            failure = error
    raise InputError(
        f"The units of {what}, {source!r}, cannot be converted to {target!r}. Correct the "
        "`units` attribute, or relate the two quantities with the Scale operator."
    ) from failure


def value_factor(source: object, target: object, what: str) -> float:
    """Return `factor`, for numbers that may be values or differences. So zeros must agree."""
    if source and target and zero_point(source) != zero_point(target):
        raise InputError(f"Convert {what} from {source!r} to {target!r}, whose zero differs.")
    return factor(source, target, what)


def _ratio(old: str, new: str) -> float:
    if old == new:
        return 1.0
    from cf_xarray.units import units

    ratio = (units(old) / units.Quantity(units(new))).to_root_units()
    if "radian" in dict(ratio.unit_items()):  # Pint would take an angle for a plain number.
        raise ValueError(f"{old} and {new} differ by an angle.")
    return float(ratio.to("dimensionless").magnitude)


def _as_salinity(texts: list[str], quantity: str) -> list[str]:
    """Spell the units of a salinity as 0.001. CF gives practical salinity the units 1."""
    practical = any(map(_SALINITY.fullmatch, texts)) or re.search("salin", quantity, re.I)
    thousandths = practical or any(map(_PER_THOUSAND.fullmatch, texts))
    alike = {"1"} if practical else set()
    alike |= {"ppt"} if thousandths else set()
    return ["0.001" if text in alike or _SALINITY.fullmatch(text) else text for text in texts]


def _readings(text: str) -> list[str]:
    """Return what units may mean. The dimensions of the other side's then settle it.

    Wm-2 lacks a space, ms-1 may too, Sv is a sievert or a sverdrup, and Hz may count turns.
    """
    spaced = _RUN_TOGETHER.sub(r"\1 ", re.sub(r"(?<=-\d)(?=[a-zA-Z])", " ", text))
    turns = f"turn * ({text})" if _CYCLES.fullmatch(text) else text
    return list(dict.fromkeys([text, spaced, re.sub(r"\bSv\b", "sverdrup", text), turns]))


def zero_point(units: object) -> float:
    """Return the zero of a temperature scale in its own degrees above absolute zero, else 0."""
    text = str(units).strip()
    return 273.15 if _CELSIUS.fullmatch(text) else 459.67 if _FAHRENHEIT.fullmatch(text) else 0.0


def _spelt(text: str) -> str:
    text = _SUBSTANCE.sub(r"\1", text)
    for pattern, replacement in _SPELLINGS:
        text = pattern.sub(replacement, text)
    return text
