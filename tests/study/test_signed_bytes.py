import copy
import json

import pytest

from tests.client.driver import Driver
from tests.services import Services
from tests.support import study_for
from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.study.schema import Study
from wardfed_coordinator.runs.results import outcome_of
from wardfed_proto import calls
from wardfed_proto.v1.control_pb2 import Results, RunStatus

WHOLE = study_for(3, "training.rounds=1").to_bytes()
# As a release that had no such key would have written it.
EARLIER = WHOLE.replace(b'"title":"Death in hospital",', b"").replace(b'"cooldown":0.0,', b"")


def test_a_study_is_known_by_the_bytes_that_it_was_read_from():
    study = Study.from_bytes(EARLIER)
    for same in (study, Study.from_bytes(EARLIER.decode()), study.model_copy(), copy.deepcopy(study)):
        assert (same.to_bytes(), same.digest) == (EARLIER, digest_of("study", EARLIER))
    assert study != Study.from_bytes(WHOLE) == study_for(3, "training.rounds=1")


@pytest.mark.parametrize(
    "change",
    [
        lambda study: study.model_copy(update={"members": ["a", "b"]}),
        lambda study: study.model_copy(update={"members": ["a", "b"]}, deep=True),
        lambda study: study.with_members(["a", "b"]),
    ],
)
def test_a_changed_copy_has_its_own_bytes(change):
    study = Study.from_bytes(EARLIER)
    assert json.loads(change(study).to_bytes())["members"] == ["a", "b"]
    assert study.to_bytes() == EARLIER


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE.replace(b'"epsilon":', b'"epsilon":50,"epsilon":'), "'epsilon' is given twice"),
        (WHOLE.replace(b'"epsilon":', b'"\\u0065psilon":50,"epsilon":'), "'epsilon' is given twice"),
        (WHOLE.decode().encode("utf-16"), "not UTF-8"),
        (WHOLE.decode().encode("utf-16-le"), "not valid JSON"),
        (WHOLE.decode().encode("utf-8-sig"), "BOM"),
        (WHOLE.replace(b'"description":"', b'"description":"\xed\xa0\x80'), "not UTF-8"),
        (WHOLE.replace(b'"description":"', b'"description":"\\ud800'), "not UTF-8"),
        (WHOLE.replace(b'"epsilon":1.6', b'"epsilon":NaN'), "not valid JSON"),
        (WHOLE + b"{}", "not valid JSON"),
        (b"[" * 100_000, "too deeply"),
    ],
    ids=range(10),
)
def test_bytes_that_could_be_read_in_two_ways_are_refused(content, cause):
    with pytest.raises(UserError, match=cause):
        Study.from_bytes(content)


def test_the_signed_bytes_reach_every_ledger_and_model(tmp_path, events):
    driver = Driver(services := Services(tmp_path, Study.from_bytes(EARLIER), events))
    driver.begin()
    driver.agree()
    for number in range(1, len(driver.plan.sums) + 1):
        driver.sum(number)
    sealed = driver.endorse(calls.FINISH, driver.names, services.registry.identity(), len(driver.plan.sums))
    results = Results(proposal=driver.proposal(), from_sites=sealed).SerializeToString()
    model = outcome_of(results, RunStatus(run=driver.run), services.registry).model
    digest = digest_of("study", EARLIER)
    assert [driver.events(name, "proposed")[0].study_digest for name in driver.names] == [digest.hex()] * 3
    assert services.model_digests() == [model.digest] * 3 == [digest_of("model", digest, model.arrays)] * 3
