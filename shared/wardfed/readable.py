"""Text for an output whose encoding lacks some of its characters, such as ε in Latin-1."""

import codecs
import io
import sys
import unicodedata

_ERRORS = "wardfed_readable"
# Click takes a stream that calls itself ASCII for a mistake, and writes UTF-8 past it. This is ASCII by another name.
_SEVEN_BITS = "wardfed_seven_bits"
_SIGNS = {
    **{"×": "x", "÷": "/", "−": "-", "±": "+/-", "≤": "<=", "≥": ">=", "√": "sqrt", "…": "...", "“": '"', "”": '"'},
    **{"°": "deg ", "µ": "u", "μ": "u", "²": "^2", "³": "^3", "⁹": "^9"},
}


def keep_output_readable() -> None:
    """Makes standard output and error spell out what they cannot encode. JSON should be printed as ASCII."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            is_ascii = codecs.lookup(stream.encoding).name == "ascii"
            stream.reconfigure(encoding=_SEVEN_BITS if is_ascii else stream.encoding, errors=_ERRORS)


def _spelt(character: str) -> str:
    """Spells out a known sign or a Greek letter. Any other becomes an escape, so two names never look like one."""
    match unicodedata.name(character, "").lower().split():
        case _ if character in _SIGNS:
            return _SIGNS[character]
        case ["greek", _, "letter", name]:
            return name
    return ascii(character)[1:-1]


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelt, error.object[error.start : error.end])), error.end


def _seven_bits() -> codecs.CodecInfo:
    usual = codecs.lookup("ascii")
    return codecs.CodecInfo(usual.encode, usual.decode, incrementalencoder=usual.incrementalencoder, name=_SEVEN_BITS)


codecs.register_error(_ERRORS, _spell_out)
codecs.register({_SEVEN_BITS: _seven_bits()}.get)
