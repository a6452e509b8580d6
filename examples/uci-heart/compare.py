"""The shared private model beside each hospital alone: python examples/uci-heart/compare.py FOLDER [KEY=VALUE]..."""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

from wardfed.data.formats import read_events
from wardfed.data.mapping import Mapping
from wardfed.learning.in_process import train_in_process
from wardfed.learning.plan import Plan
from wardfed.modalities.examples import build_examples
from wardfed.models.inputs import Examples
from wardfed_coordinator.simulation import reference_models
from wardfed_coordinator.simulation.members import load_study_for

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
FOLDS, REPEATS = 5, 4


def main(folder: str, *overrides: str) -> None:
    here = Path(__file__).parent
    study = load_study_for(str(here / "study.toml"), overrides, len(HOSPITALS))
    plan, mapping = Plan.of(study), Mapping.at(here / "mapping.toml")
    files = (Path(folder, f"processed.{name}.data") for name in HOSPITALS)
    sites = [build_examples(read_events(file, "table", mapping=mapping).frame(), study) for file in files]
    found: dict[str, list[list[float]]] = defaultdict(list)
    telling = []
    for fold in range(FOLDS):
        own = [site.take(np.arange(len(site)) % FOLDS != fold) for site in sites]
        parts = [site.take(np.arange(len(site)) % FOLDS == fold) for site in sites]
        unseen, hospital = Examples.joined(parts), np.repeat(range(len(parts)), list(map(len, parts)))
        models = [train_in_process(plan, own) for _ in range(REPEATS)]
        telling += [bool((model.evaluation() or {}).get("better_than_chance")) for model in models]
        rivals = {"all pooled, no privacy": Examples.joined(own)} | dict(zip(HOSPITALS, own, strict=True))
        for name, scores in [
            *(("together, private", model.outputs(unseen)) for model in models),
            *(
                (name, reference_models.outputs_of(reference_models.linear, study, one, unseen))
                for name, one in rivals.items()
            ),
        ]:
            if scores is not None:
                groups = [hospital >= 0, hospital == 0, hospital == 1, hospital == 3]  # Zurich has 8 without disease.
                found[name].append([roc_auc_score(unseen.labels[rows], scores[rows]) for rows in groups])
    print("AUROC on everyone, and in Cleveland, Hungary and the VA")
    for name, rows in found.items():
        print(f"{name:24}", np.mean(rows, 0).round(2), f"± {np.std(rows, 0)[0]:.2f}, in {len(rows)} fits")
    print(f"The private evaluation found it better than chance in {sum(telling)} of {len(telling)} runs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
