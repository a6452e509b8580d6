"""The usual ways to write yes and no."""

from collections.abc import Sequence

_WORDS = (("no", "false", "unchecked"), ("yes", "true", "checked"))


def other_spellings(levels: Sequence[str | int]) -> dict[str | int, int]:
    """Returns each further way to write yes and no, with its level's position, if the levels say both."""
    declared = [str(level).lower() for level in levels]
    if sorted(declared) == ["0", "1"]:  # These may be codes, as for gender, where a letter means something else.
        return {word: declared.index(str(number)) for number, words in enumerate(_WORDS) for word in words}
    found: dict[str | int, int] = {}
    for number, words in enumerate(_WORDS):
        own = [at for at, level in enumerate(declared) if level in words]
        if not own:
            return {}
        spellings: list[str | int] = [*words, words[0][0], number, f"{number}.0"]
        found |= {one: own[0] for one in spellings if str(one) not in declared}
    return found
