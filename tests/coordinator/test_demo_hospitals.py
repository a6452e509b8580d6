from tests.support import study_for
from wardfed_coordinator.simulation.demo_hospitals import Alone, DemoHospitals, show_gains


def test_each_patient_is_in_one_hospital_or_is_unseen(events):
    hospitals = DemoHospitals.of(events, study_for(5))
    sites = [list(share["subject_id"].unique()) for share in hospitals.shares]
    everyone = [*hospitals.unseen.patient_ids, *(patient for site in sites for patient in site)]
    assert sorted(everyone) == sorted(events["subject_id"].unique())
    assert list(map(len, sites)) == sorted({len(site) for site in sites}, reverse=True)


def test_a_hospital_that_loses_by_joining_is_named(capsys):
    show_gains([Alone("large", 900, 0.86), Alone("small", 90, 0.7), Alone("tiny", 9, None)], 0.85, "100 patients")
    shown = capsys.readouterr().out
    assert all(part in shown for part in ("-0.010", "+0.150", "too few", "999", "going alone for large."))
