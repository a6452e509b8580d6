"""Small runs of every kind, on invented patients whose outcome follows from one number."""

from dataclasses import replace
from functools import cache

import numpy as np

from tests.coordinator.report.beats import beat_events, beat_study
from tests.support import events_of, study_of
from wardfed.history import History
from wardfed.identity.signatures import Signed
from wardfed.learning.in_process import run_in_process, train_in_process
from wardfed.learning.plan import Plan
from wardfed.learning.recipe import initial_state
from wardfed.modalities.examples import build_examples
from wardfed_coordinator.runs.outputs import Outcome, Signatures
from wardfed_coordinator.simulation.comparison import on_held_out

SECRET = bytes(32)
HOSTILE = [
    '"><img src=x.png onerror="document.title=1">',
    "</title></svg></style><script>document.title=1</script>",
    "{{ 7 * 7 }} &amp; " + "W" * 80,
]
_X = {"normal": [-0.5, 0.5], "plausible": [-9, 9]}
_TABLES = {
    "model": {"kind": "linear"},
    "training": {"rounds": 8, "sample_rate": 1.0, "learning_rate": 0.2, "clip_norm": 2.0},
    "evaluation": {"holdout": 0.5},
}
_BY_WARD = {"holdout": 0.5, "subgroups": {"ward": {}}}


def follows(x, luck):
    return int(luck < 1 / (1 + np.exp(1 - 4 * x)))


def run(
    label=follows,
    task=None,
    patients=3000,
    wards=("east", "west", "unused"),
    private=True,
    shuffled=False,
    compare=False,
    **tables,
):
    random = np.random.default_rng(0)
    numbers = random.uniform(-1, 1, patients).tolist()
    labels = [label(x, random.random()) for x in numbers]
    if shuffled:
        random.shuffle(labels)
    rows = [
        [(n, 0, "start"), (n, 0, "x", x), (n, 0, "ward", wards[n % 2]), (n, 0, "outcome", labels[n])]
        for n, x in enumerate(numbers)
    ]
    variables = {"static": {"x": _X}, "categories": {"ward": list(wards)}}
    study = study_of({"window_hours": 0} | (task or {}), variables, **_TABLES | tables)
    shares = [events_of(*(row for own in rows[site::3] for row in own)) for site in range(3)]
    plan = Plan.of(study) if private else Plan.without_privacy(study)
    model = run_in_process(plan, [build_examples(share, study) for share in shares], holdout_secret=SECRET)
    comparison = on_held_out(model, shares, SECRET) if compare else None
    return Outcome(model, plan, History.whole(len(plan.sums), study.members), seconds=12.34, comparison=comparison)


def beats():
    study = beat_study("evaluation.holdout=0.5", "training.sample_rate=1.0", "training.learning_rate=0.2")
    plan, examples = Plan.of(study), build_examples(beat_events(people=10, beats=200), study)
    model = train_in_process(plan, [examples] * 3, holdout_secret=SECRET)
    return Outcome(model, plan, History.whole(len(plan.sums), study.members), seconds=12.34)


def troubled():
    """Site 3 leaves after round 3, and round 4 and the evaluation are lost."""
    whole, history = outcome_of("binary"), History()
    members = whole.plan.study.members
    for number in (1, 2, 3, 4, 6, 7, 8, 9):
        history = history.with_attempt(number, members if number < 5 else members[:2])
    model = whole.plan.result_from(initial_state(whole.plan.study), history)
    signatures = Signatures(b"topic", dict.fromkeys(members[:2], Signed(b"certificate", b"body", b"signature")))
    return Outcome(model, whole.plan, history, whole.seconds, 1_234_567, 7_654_321, signatures)


def empty_feasibility():
    found = outcome_of("feasibility")
    nobody = initial_state(found.plan.study).updated(totals=np.zeros(found.plan.parameters))
    return replace(found, result=found.plan.result_from(nobody))


def classes(names, **options):
    return run(
        lambda x, luck: names[int(1.2 * (x + 1) + 0.6 * luck)], {"kind": "multi-class", "classes": names}, **options
    )


def regression(label, log, **options):
    return run(label, {"kind": "regression", "typical": [50, 200], "log": log}, evaluation=_BY_WARD, **options)


KINDS = {
    "binary": lambda: run(evaluation=_BY_WARD),
    "compared": lambda: run(patients=600, compare=True),
    "no privacy": lambda: run(private=False),
    # Without noise, which is never seeded, and would now and then lift a 95% interval above chance.
    "shuffled": lambda: run(shuffled=True, patients=6000, private=False),
    "shuffled and small": lambda: run(shuffled=True, patients=120, private=False),
    "too few": lambda: run(patients=6, private=False),
    "no holdout": lambda: run(patients=60, evaluation={"holdout": 0}, privacy={"colluders": 0}),
    "two may collude": lambda: run(patients=60, privacy={"colluders": 2}),
    "troubled": troubled,
    "multi-class": lambda: classes(["low", "middle", "high"], evaluation=_BY_WARD),
    "a class is missing": lambda: classes(["low", "middle", "high", "never"], private=False),
    "beats": beats,
    "trees": lambda: run(trees={"rounds": 2}),
    "hostile": lambda: classes(HOSTILE, wards=HOSTILE, description=" ".join(HOSTILE), evaluation=_BY_WARD),
    "regression": lambda: regression(lambda x, luck: 110 + 75 * x + 30 * luck, log=False),
    "log regression": lambda: regression(lambda x, luck: 100 * 2 ** (x + luck - 0.5), log=True),
    "days": lambda: run(
        lambda x, luck: 100 * 2 ** (x + luck - 0.5),
        {"kind": "regression", "typical": [50, 200], "log": True, "largest_error": 800},
    ),
    "feasibility": lambda: run(purpose="feasibility"),
    "empty feasibility": empty_feasibility,
}


@cache
def outcome_of(kind):
    return KINDS[kind]()
