"""The words by which people name columns. Every reader takes them from here."""

import re

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
QUANTITY_COLUMNS = ("quantity", "variable", "output", "observable")
UNIT_COLUMNS = ("unit", "units")
DATE_PARTS = {
    "year": ("year", "yr", "yyyy"),
    "quarter": ("quarter", "qtr"),
    "month": ("month", "mon", "mo"),
    "day": ("day", "doy", "day_of_year", "jday"),
    "hour": ("hour",),
    "minute": ("minute",),
    "second": ("second",),
}
RUN_NAMES = (  # In order of preference.
    *("run", "runs", "run_id", "runid", "run_number", "run_name", "member", "members", "member_id"),
    *("realization", "realisation", "ensemble", "ensemble_member", "ens", "simulation", "sim"),
    *("sample", "exp_id", "eval_id", "real_name", "id", "number"),
)


_HUMP = "(?-i:(?<=[A-Za-z][a-z]{2})(?=[A-Z]))"  # As in flowErr, but not in a formula such as CdSe.


def _words(choices: str) -> re.Pattern[str]:
    """Match any of the choices as a whole word of a name."""
    return re.compile(f"(?:(?<![a-z])|{_HUMP})(?:{choices})(?:(?![a-z])|{_HUMP})", re.I)


REMARKS = re.compile(r"(note|comment|remark)s?", re.I)
LOG = re.compile(  # What records how a run went, and is no parameter unless it is listed.
    r"((random|rng)[_ ]?)?seed|((job|run|exit)[_ ]?)?status|job[_ ]?id|(wall|cpu)[_ ]?time", re.I
)
REPLICATE = re.compile(r"seed|trial|^rep(lica|eat|et|$|[_ ])", re.I)
IDENTIFIER = re.compile(r"(.*[_ .])?(id|name|label)|case|trial|job|index", re.I)
TIMESTAMP = _words("date|datetime|timestamp|yyyymm(?:dd)?")
FLAG = _words("flag_w|flag|qc|quality")

_SOURCES = r"stat(?:istical)?|sys(?:t(?:ematic)?)?"  # These name an error by themselves.
ERROR = _words(
    r"s\.?d|sdev|sem?|std?[. _]*(?:dev|err)?|standard[ _]\w+|(?:\d-?)?sigma|σ|err(?:or)?s?"
    rf"|unc(?:ert(?:ainty)?)?|±|\+/?-|(?:{_SOURCES})(?:err|unc)?"
)
ERROR_SOURCE = _words(
    f"(?:{_SOURCES})(?:err|unc)?|random|calibration|instrument(?:al)?|sampling|coverage|lumi(?:nosity)?|theory"
    "|norm(?:ali[sz]ation)?|(?:un)?correlated|representativeness"
)
TOTAL = _words("tot(?:al)?|combined")
FILLER = _words("central|estimate|mean|value|confidence|limit|ci|measurement|abs(?:olute)?")

# The two ends of a pair of columns: of confidence limits, of a cell, and of an asymmetric error.
LIMITS = _words("lower|low|lo|lcl"), _words("upper|high|hi|ucl")
BOUNDS = _words("lower|low|lo|min|start|top|from"), _words("upper|high|hi|max|end|bottom|to")
SIGNS = tuple(
    re.compile(
        rf"{_words(words).pattern}|(?<![+/])[{sign}]\s*$|^[{sign}](?![-/])"
        rf"|(?:(?<=err)|(?<=^e))(?:{words})$|(?<=err){words[0]}$",  # As in eplus and errp.
        re.I,
    )
    for sign, words in (("-−", "minus|down|dn"), ("+", "plus|up"))
)

_PREFIXED = r"[numµμcdkMGPZ]?(?:m|g|s|mol|l|L|K|W|J|Pa|bar|Hz|V|N|t|eV|Bq|Wh)|hPa|Nm|[numµμ][AM]"
_UNIT_WORD = re.compile(
    rf"{_PREFIXED}|(?i:deg\w*|celsius|kelvin|met(?:er|re)s?|sq|per|percent|units?|years?|yr|days?"
    r"|hours?|min|sec(?:onds?)?|ft|cfs|pp[mbt]v?|psu|utc|rad|lb|psi|atm|rpm|k?cal|ohms?)"
)
FORMAT = re.compile(  # As in 14n, YYYY-MM and float.
    r"\d+[sdn]|(?:YYYY|yyyy|MM|DD|HH)(?i:[-/: ]?(?:mm|dd|hh|ss))*"
    r"|(?i:text|string|char|int(?:eger)?|float|double|real)"
)
_SYMBOLIC = re.compile(r"[-1%‰]|[(\[].*[)\]]|[^(\[]*[/°^].*|.*\b[a-zA-Z]{1,3}-[1-3]")
_USUAL_NAME = re.compile(r"year|month|day|date|time|depth|lat\w*|lon\w*|run|value", re.I)
_PROSE = re.compile(
    r"the|of|this|is|are|and|for|from|by|with|you|please|was|were|see|using"
    r"|created|generated|updated|copyright|reserved|[a-z]+:",
    re.I,
)


def plain(name: object) -> str:
    """Spell a name in lower case, with underscores between its words."""
    return re.sub(r"[\s-]+", "_", str(name).strip().casefold())


def has_words(name: str, words: str) -> bool:
    """Whether a name has these whole words in a row, in any case: "Shaft speed (rpm)" has speed."""
    whole, part = (" ".join(re.findall(r"[^\W_]+", text.casefold())) for text in (name, words))
    return f" {part} " in f" {whole} "


def names_runs(name: object) -> bool:
    """Whether a name is a usual one for the ids of runs."""
    return plain(name) in RUN_NAMES


def is_usual_name(cell: str) -> bool:
    """Whether a cell is one of the commonest names of a column, such as time or sd."""
    return bool(_USUAL_NAME.fullmatch(cell) or ERROR.fullmatch(cell))


def is_unit(cell: str) -> bool:
    """Whether a cell above a column states its units or its format, and not its name."""
    words = re.findall(r"[^\W\d]+", cell)
    spelt_out = bool(words) and all(map(_UNIT_WORD.fullmatch, words))
    numbered_name = re.fullmatch(r"\w\d+", cell)  # As in m1 and t2.
    return bool(FORMAT.fullmatch(cell) or _SYMBOLIC.fullmatch(cell)) or (
        spelt_out and not numbered_name
    )


def is_prose(text: str, comment: bool = False) -> bool:
    """Whether a line is a sentence or a title, by its small words or by how it is written.

    Names that begin with capitals are taken for a title only in a `comment`.
    """
    cells = text.split()
    if any(map(_PROSE.fullmatch, cells)):
        return True
    if any(map(is_usual_name, cells)):
        return False
    later = r"[A-Za-z][a-z]+" if comment else r"[a-z]{2,}"
    return bool(re.fullmatch(rf"[A-Z][a-z]+(?: (?:{later}|\d+)){{2,}}[.:]?", text.strip()))
