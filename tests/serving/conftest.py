import pytest

from tests.serving.running import save_untrained, serving
from tests.support import study_for, study_of
from wardfed.study_files.loading import load_study

_PLACES = {
    "window_hours": 6,
    "kind": "multi-class",
    "classes": ["home", "=ward", 3],
    "include": {"age": {"between": [18, 99]}},
}
_SCORE = {"normal": [0, 2], "plausible": [0, 10]}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    age = {"unit": "years", "normal": [40, 80], "plausible": [0, 120]}
    studies = {
        "icu-mortality": study_for(3),
        **{name: load_study(name) for name in ("sepsis", "readmission", "length-of-stay")},
        "place": study_of(_PLACES, {"static": {"frailty": _SCORE, "age": age}, "categories": {"stage": ["1", "2b"]}}),
    }
    return {name: save_untrained(study, folder / name) for name, study in studies.items()}


@pytest.fixture(scope="session")
def service(models, tmp_path_factory):
    arguments = [f"place={folder}" if name == "place" else folder for name, folder in models.items()]
    with serving(tmp_path_factory.mktemp("service"), *arguments) as running:
        yield running
