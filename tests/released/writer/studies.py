"""Each template as `study new` writes it, and the bytes that the release would sign for it."""

import json

from wardfed.study.loading import TEMPLATES, load_study

from tests.released.parties import SITES, Parties


def write(folder):
    folder.mkdir()
    digests = {}
    for name in TEMPLATES:
        Parties(folder).command(".", "study", "new", name)
        study = load_study(str(folder / f"{name}.toml")).with_members(SITES)
        (folder / f"{name}.signed").write_bytes(study.to_bytes())
        digests[name] = study.digest.hex()
    (folder / "digests.json").write_text(json.dumps(digests, indent=1) + "\n")
