import pytest

from tests.support import events_of
from wardfed.data.files.discovery import TextFile
from wardfed.data.opt_out import aliases_in, has_opted_out, opt_outs_in
from wardfed.errors import UserError

EVENTS = events_of(*((id, 0, "visit") for id in ["007", "12", "Ab-3", "120", "12"]))


def left_out(tmp_path, text):
    (tmp_path / "opt-out.csv").write_bytes(text.encode())
    return sorted(has_opted_out(opt_outs_in(TextFile.read(tmp_path / "opt-out.csv", 2**20)), aliases_in(EVENTS)))


@pytest.mark.parametrize(
    "text",
    [
        "patient_id\n007\n12\nAb-3\n",
        "\ufeffPatient ID\r\n7\r\n\r\n12.0\r\nAB-3",
        'Opt-outs in January\n\ndate;PATIENT_ID\n1.1.2027;"007"\n;;\n2.1.2027; 12 \n3.1.2027;ab-3\n',
        "patient_id;\n007;\n12;\nAb-3;\n",
        "patient_id\n'007\n\uff11\uff12\nAb-3\nnot-a-patient\n",
    ],
)
def test_a_list_as_people_save_it_leaves_out_the_same_patients(tmp_path, text):
    assert left_out(tmp_path, text) == ["007", "12", "Ab-3"]


def test_a_list_with_only_its_header_leaves_out_nobody(tmp_path):
    assert left_out(tmp_path, "patient_id\n") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("007\n12\n", "no header line"),
        ("007\npatient_id\n12\n", "line 1.*could be an id"),
        ("", "no header line"),
        ("patient_id\n1.23457E+11\n", "line 2.*spreadsheet"),
        ("patient_id\n12 120\n", "line 2.*spreadsheet"),
        ("patient_id\n12;007\n", "line 2.*not one plain id"),
        ("patient_id\n12 (by post)\n", "line 2.*not one plain id"),
        ("patient_id\n1\u200b2\n", "line 2.*not one plain id"),
        ("patient_id,date\n,today\n", "line 2.*no patient_id"),
    ],
)
def test_an_id_that_might_miss_its_patient_is_an_error(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        left_out(tmp_path, text)


def test_an_id_copied_from_the_records_matches_however_it_is_spelt(tmp_path):
    (tmp_path / "opt-out.csv").write_text("patient_id\n\uff21e\u0301\n", encoding="utf-8")
    assert (
        len(
            has_opted_out(
                opt_outs_in(TextFile.read(tmp_path / "opt-out.csv", 2**20)),
                aliases_in(events_of(("\uff21e\u0301", 0, "visit"))),
            )
        )
        == 1
    )
