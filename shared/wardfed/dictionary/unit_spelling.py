"""Units as people and programs write them, made comparable."""

import re
import unicodedata

_PREFIXES = {"kilo": "k", "deci": "d", "centi": "c", "milli": "m", "micro": "u", "mc": "u", "nano": "n", "pico": "p"}
_WORDS = {
    "g": "g|gms?|grams?|grammes?",
    "l": "l|liters?|litres?",
    "m": "meters?|metres?",
    "mol": "mol|moles?",
    "eq": "eq|equivalents?|val",
    "kat": "kat|katals?",
    "u": "(?:i|int|intl|international)?(?:u|units?)|ie|ui",
    "min": "mins?|minutes?",
    "h": "hrs?|hours?",
}
_WORD = re.compile(f"({'|'.join(_PREFIXES)}|[kdcmunp])?(?:{'|'.join(f'(?P<{to}>{of})' for to, of in _WORDS.items())})")
_VOLUMES = dict.fromkeys(["mm3", "cumm", "cmm"], "ul") | {"100ml": "dl"}
_COUNTED = re.compile(r"(?:cells?|counts?|beats?|breaths?|times|#)$")
# As in 10^9, 10*9, x10E9, x10(9), 1E9 and 10⁹, which Unicode's normal form turns into 109.
_POWER = re.compile(r"10(?:\*\*?|e\+?)?\(?([1-9]\d?)\)?|1?e\+?0?([1-9]\d?)")
_THOUSAND = re.compile(r"1,?000|k|th|thous?|thousands?|tsd")
_NONE = {"-", "none", "nounit", "nounits", "unitless", "geen", "keine"}


def plain_unit(unit: str) -> str:
    """Normalises a unit, so that spellings such as `x10(3)/mcL` and `Thousand cells per cu mm` are equal.

    Letter case is lost, since many exports have only capitals. UCUM's annotations in braces mean nothing.
    """
    text = unicodedata.normalize("NFKC", unit).casefold().replace("μ", "u")
    text = re.sub(r"[\s\[\].^]", "", re.sub(r"\bper\b", "/", text))
    # An annotation that stands alone, as in {fraction}, is all that there is to go by.
    text = re.sub(r"\{[^{}]*\}", "", text).rstrip("/") or text.strip("{}")
    amount, *divisors = text.split("/")
    if divisors:
        amount = _count(amount)
    return "/".join([_word(amount), *(_word(_VOLUMES.get(divisor, divisor)) for divisor in divisors)])


def names_no_unit(unit: str) -> bool:
    """Says whether this is what a source writes in place of an empty cell."""
    return plain_unit(unit) in _NONE


def _count(amount: str) -> str:
    """A power of ten is written 10*9, and a plain count as nothing. Any other amount stays as it is."""
    number = _COUNTED.sub("", amount).lstrip("x×*")
    if power := _POWER.fullmatch(number):
        return f"10*{power[1] or power[2]}"
    if _THOUSAND.fullmatch(number):
        return "10*3"
    return "" if number in ("", "1") else amount


def _word(word: str) -> str:
    if not (match := _WORD.fullmatch(word)):
        return word
    prefix = match[1] or ""
    return f"{_PREFIXES.get(prefix, prefix)}{match.lastgroup}"
