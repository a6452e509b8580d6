"""HTML from a package's templates, in which a study's or a user's text stays text."""

import re

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

# Escaping leaves these in a name. Some would make the numbers after it read backwards.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Pages:
    """Renders the Jinja templates of a package, and the library's own. `helpers` are visible in all of them."""

    def __init__(self, package: str, **helpers: object) -> None:
        self._templates = Environment(
            loader=ChoiceLoader([PackageLoader(package), PackageLoader("wardfed")]),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= helpers

    def render(self, template: str, **values: object) -> str:
        """Returns a template's HTML, with values escaped and control characters replaced."""
        return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", self._templates.get_template(template).render(values)) + "\n"
