"""What variables and their levels are called in a text for people."""

from wardfed.dictionary.lookup import built_in
from wardfed.dictionary.schema import Entry


def title_of(name: str) -> str:
    """Returns the dictionary's title for a variable, or else its name in words."""
    return _entry(name).title or name.replace("_", " ").capitalize()


def level_title(name: str, level: int | str) -> str:
    """Returns the dictionary's title for a category's level, or else the level as it is written."""
    return _entry(name).level_titles.get(str(level), str(level))


def _entry(name: str) -> Entry:
    return built_in().variables.get(built_in().name_of(name)) or Entry()
