"""Every kind of task, backbone, modality and purpose that a study can name.

To add one, write its class and give it a line here. A class is imported only when it is asked for, so reading a study
loads neither torch nor polars.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

# `task.kind`: subclasses of `wardfed.tasks.task.Task`.
TASKS = {
    "binary": "wardfed.tasks.binary:Binary",
    "multi-class": "wardfed.tasks.multi_class:MultiClass",
    "regression": "wardfed.tasks.regression:Regression",
    "survival": "wardfed.tasks.survival:Survival",
}

# `model.kind`: subclasses of `wardfed.study.model.Model`.
BACKBONES = {
    "transformer": "wardfed.models.backbones.settings:Transformer",
    "cnn": "wardfed.models.backbones.settings:Cnn",
    "lstm": "wardfed.models.backbones.settings:Lstm",
    "linear": "wardfed.models.backbones.settings:Linear",
    "dense": "wardfed.models.backbones.settings:Dense",
    "danin": "wardfed.modalities.ecg.backbone:DaninModel",
    "mtsan": "wardfed.modalities.documents.backbone:MtsanModel",
    "package": "wardfed.models.backbones.packaged.settings:Packaged",
}

# Subclasses of `wardfed.modalities.modality.Modality`. A study has the last one that claims it.
MODALITIES = {
    "clinical": "wardfed.modalities.clinical.modality:Clinical",
    "documents": "wardfed.modalities.documents.modality:Documents",
    "beats": "wardfed.modalities.ecg.modality:Ecg",
}

# `purpose`: subclasses of `wardfed.learning.recipe.Recipe`. All but the first are analyses.
PURPOSES = {
    "model": "wardfed.learning.training:Training",
    "feasibility": "wardfed.analyses.feasibility:Feasibility",
    "associations": "wardfed.analyses.associations.analysis:Associations",
    "validation": "wardfed.analyses.validation.analysis:Validation",
    "description": "wardfed.analyses.description.analysis:Description",
}

# The `[analysis]` table of each purpose that has one: subclasses of `wardfed.study.analysis.AnalysisSettings`.
ANALYSIS_SETTINGS: dict[str, str] = {
    "associations": "wardfed.study.associations:AssociationSettings",
    "validation": "wardfed.study.validation:ValidationSettings",
    "description": "wardfed.study.description:DescriptionSettings",
}


def known_kind(kinds: Mapping[str, str], name: object) -> str:
    """Returns the name as it is registered, or raises ValueError with the names that are."""
    if not isinstance(name, str) or name.lower() not in kinds:
        raise ValueError(f"must be one of {', '.join(map(repr, kinds))}")
    return name.lower()


def class_of(kinds: Mapping[str, str], name: str) -> Any:
    """Imports the class that is registered under this name."""
    return pkgutil.resolve_name(kinds[name])
