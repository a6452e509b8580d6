import json

import numpy as np
import pytest

from tests.released.fixtures import RELEASED, read_json, released_part
from tests.released.parties import SITES
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import FORMAT_1_ENTRIES
from wardfed.models.inputs import summary_width
from wardfed.study.format_1 import without_foreign_keys
from wardfed.study.schema import Study
from wardfed.study_files.loading import load_study

STUDIES, DIGESTS = RELEASED / "studies", read_json("studies/digests.json")


@pytest.mark.parametrize("name", DIGESTS)
def test_a_signed_study_keeps_its_digest(name):
    assert Study.from_bytes((STUDIES / f"{name}.signed").read_bytes()).digest.hex() == DIGESTS[name]


def test_a_signed_feasibility_study_with_trees_begins_from_the_same_state():
    signed = json.dumps(read_json("studies/stroke.signed") | {"purpose": "feasibility"})
    state = initial_state(study := Study.from_bytes(signed))
    assert (len(state["leaves"]), len(state["spreads"])) == (72, summary_width(study))
    assert Plan.of(study).sums[0].advance(state, np.ones(3)).keys() == set(FORMAT_1_ENTRIES)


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
