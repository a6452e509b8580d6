import json
import stat

import numpy as np
import polars as pl
import pytest

from tests.data import made_up
from tests.data.converted import mimic4_to_fhir, mimic4_to_omop
from tests.data.record_sets import EICU, MIMIC3, MIMIC4, unpacked
from tests.data.sepsis_stays import write_sepsis_stays
from tests.services import Services
from tests.support import assert_mistake, study_for, wardfed
from wardfed.errors import UserError
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.results.model import TrainedModel
from wardfed_client.config import DataSet
from wardfed_client.records.data_set import Records

TROUBLED = """patient_id,time,code,value,unit
1,2024-01-01 08:00,icu_admission,,
1,2024-01-01 09:00,HR,fast,
1,2024-01-01 09:00,glucose,5.1,
1,2024-01-01 09:00,temperature,98.6,°C
1,2024-01-01 09:00,sodium,140,grains
1,2024-01-01 09:00,lactate,2,mmol/L
1,2024-01-01 09:00,1234-5,1,
1,yesterday,lactate,2,mmol/L
1,2024-01-05 09:00,hospital_discharge,alive,
2,2024-01-01 08:00,icu_admission,,
2,2024-01-02 08:00,death,,
2,2024-01-05 08:00,hospital_discharge,,
3,2024-01-01 08:00,lactate,1,
"""


def test_site_check_names_every_problem_at_once(tmp_path):
    (tmp_path / "records.csv").write_text(TROUBLED)
    result = wardfed("site", "check", "icu-mortality", "--data", tmp_path / "records.csv", "--json")
    found = json.loads(result.stdout)
    assert (found["patients_in_records"], found["patients"], found["patients_without_index_event"]) == (3, 1, 1)
    assert found["excluded"] == {"the stay or life ended before the window and gap had passed": 1}
    assert (found["variables"]["lactate"]["coverage"], found["variables"]["ph"]["coverage"]) == (1, 0)
    assert found["unmapped_codes"] == {"1234-5": 1}
    (table,) = found["tables"].values()
    assert table["read"] == 13 == table["kept"] + sum(table["dropped"].values())
    causes = [
        "No record has",
        "unreadable time",
        "'grains'",
        "temperature: 1 values fit",
        "'fast'",
        "glucose: suspect unit",
    ]
    grave, others = found["problems"][:2], found["problems"][2:]
    assert [problem.partition(": most of its rows are unmapped")[0] for problem in grave] == ["heart_rate", "sodium"]
    assert [sum(cause in problem for problem in others) for cause in causes] == [1] * len(others)
    shown = wardfed("site", "check", "--data", tmp_path / "records.csv").stdout
    assert all(problem in shown for problem in found["problems"])


def test_a_site_does_not_guess_who_the_patient_is(tmp_path):
    (tmp_path / "stays.csv").write_text("id,case,x\n1,a,3\n2,a,4\n")
    with pytest.raises(UserError, match="ε would not hold"):
        Records(tmp_path, DataSet(path="stays.csv", format="table", opt_out=False))
    (tmp_path / "mapping.toml").write_text('table.patient = "case"')
    records = Records(tmp_path, DataSet(path="stays.csv", format="table", mapping="mapping.toml", opt_out=False))
    assert records.cohort(study_for(3)).tally.patients == 1


def test_an_opt_out_is_never_matched_against_row_numbers(tmp_path):
    (tmp_path / "people.csv").write_text("study_no,x\n2,3\n5,4\n")
    (tmp_path / "mapping.toml").write_text("table.one_row_per_patient = true")
    (tmp_path / "no.csv").write_text("patient_id\n2\n")
    records = Records(tmp_path, DataSet(path="people.csv", format="table", mapping="mapping.toml", opt_out="no.csv"))
    with pytest.raises(UserError, match="no ids to match"):
        records.cohort(study_for(3))


def test_an_opt_out_under_a_patients_other_id_counts(tmp_path):
    mimic4_to_omop(made_up.write_mimic4(tmp_path / "mimic"), tmp_path / "omop")
    people = pl.read_csv(path := next(path for path in (tmp_path / "omop").iterdir() if path.stem.lower() == "person"))
    people.with_columns(person_source_value=pl.format("MRN-{}", "person_id")).write_csv(path)
    (tmp_path / "no.csv").write_text("patient_id\nmrn-1001\n1002\n")
    source = DataSet(path="omop", format="omop", opt_out="no.csv")
    cohort = Records(tmp_path, source).cohort(study_for(3))
    assert cohort.examples.ids.tolist() == ["1000", *map(str, range(1003, 1008))]
    assert "other_id" not in cohort.tally.unused


def five_formats(tmp_path, real):
    mimic4 = unpacked(MIMIC4) if real else made_up.write_mimic4(tmp_path / "mimic4")
    return {
        "mimic-iii": unpacked(MIMIC3) if real else made_up.write_mimic3(tmp_path / "mimic3"),
        "mimic-iv": mimic4,
        "eicu": unpacked(EICU) if real else made_up.write_eicu(tmp_path / "eicu"),
        "omop": mimic4_to_omop(mimic4, tmp_path / "omop"),
        "fhir": mimic4_to_fhir(mimic4, tmp_path / "fhir"),
    }


@pytest.mark.long
@pytest.mark.parametrize("real", [False, True], ids=["invented", "demos"])
def test_one_study_runs_across_five_formats(tmp_path, events, real):
    study = study_for(5, *["training.rounds=2"] * (not real))
    with Services(tmp_path / "consortium", study, events) as services:
        sizes = []
        for name, (format_name, path) in zip(study.members, five_formats(tmp_path, real).items(), strict=True):
            services.configure(name, data_sets={"records": {"path": str(path), "format": format_name}})
            sizes.append(len(services.reapprove(name).examples))
        services.start_the_rest()
        outcome = services.run()
    assert min(sizes) >= (80 if real else 8)
    assert outcome.history.spans[0].roster == study.members
    assert (outcome.rounds, services.model_digests()) == (study.training.rounds, 5 * [outcome.model.digest])


def test_fine_tuning_stays_at_the_site_and_says_that_it_is_not_private(tmp_path, events):
    services = Services(tmp_path, study := study_for(3), events)
    Plan.of(study).result_from(initial_state(study)).save(services.site("site-1").models / "first")
    result = services.command("site-1", "site", "finetune", "first")
    assert "not covered by ε" in result.stdout, result.stderr
    (folder,) = (tuned := services.site("site-1").tuned).iterdir()
    assert json.loads((folder / "model.json").read_text())["covered_by_epsilon"] is False
    assert stat.S_IMODE(tuned.stat().st_mode) == 0o700
    assert TrainedModel.load(services.site("site-1").models / "first").privacy
    assert "The blend is" in result.stdout


def simulated(tmp_path, study, data, *options):
    result = wardfed("simulate", study, "--data", data, "--sites", 3, "--out", tmp_path / "run", *options)
    assert result.returncode == 0, result.stderr
    return result


def predicted(tmp_path, data):
    result = wardfed("predict", tmp_path / "run/model", "--data", data, "--out", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    return pl.read_csv(tmp_path / "out.csv")


def test_feasibility_runs_through_services_and_gives_findings_but_no_model(tmp_path, stays_folder):
    shown = simulated(
        tmp_path, "feasibility", stays_folder, "--set", "about=length-of-stay", "--set", "privacy.epsilon=3"
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert (summary["study"], summary["rounds"]) == ("feasibility of length-of-stay", 0)
    assert summary["feasibility"]["patients"]["estimate"] == pytest.approx(600, abs=20)
    assert summary["feasibility"]["outcome"]["hospital_discharge"]["estimate"] == pytest.approx(5, rel=0.2)
    assert "heart_rate" in shown.stdout
    assert_mistake(
        wardfed("predict", tmp_path / "run/model", "--data", stays_folder, "--out", tmp_path / "x"), "no model"
    )


@pytest.mark.parametrize(
    "where", [["--in-process"], pytest.param([], marks=pytest.mark.long)], ids=["in process", "through services"]
)
def test_sepsis_predicts_every_hour(tmp_path, where):
    stays = write_sepsis_stays(tmp_path / "stays", 300)
    simulated(
        tmp_path, "sepsis", tmp_path / "stays", "--set", "training.rounds=10", "--set", "privacy.epsilon=20", *where
    )
    found = predicted(tmp_path, tmp_path / "stays")
    assert found.columns == ["id", "hour", "probability"]
    assert found.select("id", "hour").rows() == stays.select("stay", pl.int_range(pl.len()).over("stay")).rows()
    assert np.corrcoef(found["probability"].log(), stays["SepsisLabel"])[0, 1] > 0.5


@pytest.mark.long
def test_length_of_stay_predicts_days(tmp_path, stays_folder):
    simulated(tmp_path, "length-of-stay", stays_folder, "--no-privacy", "--split", "dirichlet:1")
    found = predicted(tmp_path, stays_folder)
    assert (found.columns, found["value"].median()) == (["id", "value"], pytest.approx(5, rel=0.1))


@pytest.mark.long
def test_classes_become_columns_and_stay_text(tmp_path):
    rows = "".join(f"{number},{number // 2},{number % 5},{['=1+1', 'id', 'NO'][number % 3]}\n" for number in range(60))
    (data := tmp_path / "stays.csv").write_text("encounter_id,patient_nbr,number_inpatient,readmitted\n" + rows)
    classes = "--set", "task.kind=multi-class", "--set", 'task.classes=["=1+1", "id", "no"]'
    simulated(tmp_path, "readmission", data, "--in-process", *classes)
    found = predicted(tmp_path, data)
    assert (found.columns, found["id"].to_list()) == (["id", "'=1+1", "class id", "no"], list(range(60)))
