import json

import pytest

from tests.released.fixtures import RELEASED, read_json, released_part
from tests.released.parties import SITES
from wardfed.study.format_1 import without_foreign_keys
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study

STUDIES, DIGESTS = RELEASED / "studies", read_json("studies/digests.json")


@pytest.mark.parametrize("name", DIGESTS)
def test_a_signed_study_keeps_its_digest(name):
    assert Study.from_bytes((STUDIES / f"{name}.signed").read_bytes()).digest.hex() == DIGESTS[name]


@pytest.mark.parametrize("name", DIGESTS)
def test_a_study_file_means_what_it_meant(name):
    released = read_json(f"studies/{name}.signed")
    del released["privacy"]["most_patients_per_site"]  # Its default was too low for a large site.
    if not released["variables"]["beats"]:
        del released["variables"]["beats"]
    about = [f"about={STUDIES / 'icu-mortality.toml'}"] if name == "feasibility" else []
    study = load_study(str(STUDIES / f"{name}.toml"), about).with_members(SITES)
    expected = without_foreign_keys(released) | {"format_version": 2}
    assert released_part(json.loads(study.to_bytes()), expected) == expected
