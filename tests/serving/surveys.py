"""Small models of made-up people, which name and measure the same things in different ways."""

import re

import numpy as np
from scipy.special import expit

from tests.coordinator.report.runs import HOSTILE, SECRET
from tests.serving.running import save_untrained
from tests.support import events_of, study_of
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples

MG_IN_A_MMOL = 18.016
REGIONS = [*HOSTILE, "North", "South", "East", "West"]
AGE = {"unit": "years", "normal": [30, 70], "plausible": [0, 120], "question": "How old are you?"}
_SMOKE = "Do you smoke? Pipes count too."
_TABLES = {
    "model": {"kind": "linear"},
    "training": {"rounds": 25, "sample_rate": 1.0, "learning_rate": 0.25, "clip_norm": 2.0},
    "evaluation": {"holdout": 0.3},
    "privacy": {"epsilon": 30},  # So that the noise cannot turn a factor round.
}


def survey(name, static, categories, task=None, **tables):
    task = {"window_hours": 0, "horizon_hours": 0, "outcome": name, "examples": "each"} | (task or {})
    tables = _TABLES | {"name": name, "title": name.capitalize()} | tables
    tables["evaluation"] = tables["evaluation"] | {"most_examples": 1}
    variables = {"static": static, "categories": categories} | tables.pop("variables", {})
    return study_of(task, variables, **tables)


SUGAR = survey(
    "sugar",
    {
        "age": AGE,
        "bmi": {"unit": "kg/m²", "normal": [20, 35], "plausible": [8, 80], "question": "What is your BMI?"},
        "glucose": {"unit": "mg/dL", "normal": [70, 140], "plausible": [20, 900], "question": "Your blood sugar?"},
    },
    {"gender": [0, 1], "smoker": {"levels": ["No", "Yes"], "question": _SMOKE}},
    variables={"supported_ranges": True},
    result="you have sugar now",
)
HEART = survey(
    "heart",
    {"age": AGE | {"plausible": [18, 99]}, "glucose": {"unit": "mmol/L", "normal": [4, 8], "plausible": [2, 40]}},
    {
        "sex": ["male", "female", "other"],
        "smoker": {"levels": [0, 1], "answers": ["yes", "no"], "question": _SMOKE},
        "sugar": {"levels": ["No", "Yes"], "question": "Do you have sugar?"},
        "region": {"levels": list(range(len(REGIONS))), "answers": REGIONS, "question": HOSTILE[1]},
    },
    {"include": {"sex": {"none_of": ["other"]}}},
)
WHEEZE = survey("wheeze", {"age": AGE}, {"pets": ["No", "Yes"]})
# Few have had a fall, though it matters most. The coin is tossed after the outcome.
HIP = survey("hip", {"age": AGE}, {"fall": ["No", "Yes"], "coin": ["Heads", "Tails"]}, {"horizon_hours": 87_660})
UNTESTED = survey("untested", {"age": AGE}, {}, title=HOSTILE[0])


def _people(count):
    random = np.random.default_rng(0)
    for _ in range(count):
        age, bmi, glucose = random.uniform([18, 18, 60], [90, 40, 200]).tolist()
        male, smokes, pets = random.integers(2, size=3).tolist()
        odds = (glucose - 165) / 14 + (age - 50) / 20 + 1.5 * smokes - 1, (age - 70) / 10 + 2.5 * smokes - 2, -1
        sugar, heart, wheeze = (random.random(3) < expit(odds)).astype(int).tolist()
        fall = int(random.random() < 0.08)
        hip = int(random.random() < expit((age - 60) / 15 + 3 * fall - 1.5))
        yield {
            "sugar": {"age": age, "bmi": bmi, "glucose": glucose, "gender": male, "smoker": ["No", "Yes"][smokes]}
            | {"sugar": sugar},
            "heart": {"age": age, "glucose": glucose / MG_IN_A_MMOL, "sex": ["female", "male"][male], "heart": heart}
            | {"smoker": 1 - smokes, "sugar": ["No", "Yes"][sugar], "region": int(random.integers(len(REGIONS)))},
            "wheeze": {"age": age, "pets": ["No", "Yes"][pets], "wheeze": wheeze},
            "hip": {"age": age, "fall": ["No", "Yes"][fall], "coin": random.choice(["Heads", "Tails"]), "hip": hip},
        }


def save_surveys(folder, studies=(SUGAR, HEART, WHEEZE), count=4000):
    """Only `SUGAR` is private. The others have no noise, and so always get the same verdict."""
    people = list(_people(count))
    for study in studies:
        rows = [[(n, 0, *pair) for pair in [("start",), *one[study.name].items()]] for n, one in enumerate(people)]
        sites = [build_examples(events_of(*(row for own in rows[at::3] for row in own)), study) for at in range(3)]
        plan = Plan.of(study) if study is SUGAR else Plan.without_privacy(study)
        train_in_process(plan, sites, holdout_secret=SECRET).save(folder / study.name)
    save_untrained(UNTESTED, folder / UNTESTED.name)
    return [folder / study.name for study in (*studies, UNTESTED)]


def form_of(questions, **texts):
    """The fields for answers by their variables' names. A number may go on with its unit, as in "5 ft 9"."""
    ids, form = {question.name: question.id for question in questions}, {}
    for name, text in texts.items():
        with_unit = re.fullmatch(r"([\d.,]+) ([a-z%][a-zL/]*)(?: (\d+))?", text)
        parts = zip(("", "-unit", "-part"), with_unit.groups() if with_unit else [text], strict=False)
        form |= {ids.get(name, name) + ending: part for ending, part in parts if part is not None}
    return form
