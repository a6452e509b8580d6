"""The commands and the Python example that the release's docs show."""

import json
import re

_LINE = re.compile(r"^(?: {4})?(wardfed [a-z].*(?:\n {5,}[-\[].*)*)", re.MULTILINE)
# Its heading names a group of commands, and each row begins with some of them.
_TABLE = re.compile(r"^\| `(wardfed \w+) …` .*\n((?:\|.*\n)+)", re.MULTILINE)


def write(folder, checkout):
    folder.mkdir()
    pages = [checkout / "README.md", *sorted(checkout.glob("docs/*.md"))]
    commands = {page.name: found for page in pages if (found := list(_commands_in(page.read_text())))}
    (folder / "commands.json").write_text(json.dumps(commands, indent=1) + "\n")
    (example,) = re.findall(r"```python\n(.*?)```", (checkout / "docs/using-models.md").read_text(), re.DOTALL)
    (folder / "example.txt").write_text(example)


def _commands_in(text):
    yield from (" ".join(line.partition(" #")[0].split()) for line in _LINE.findall(text))
    for group, rows in _TABLE.findall(text):
        for row in rows.splitlines():
            yield from (f"{group} {command}" for command in re.findall("`(.*?)`", row.split(" | ")[0]))
