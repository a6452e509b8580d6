"""Which studies are plain enough for approval by rule. It is an allow-list, so whatever is added needs a person."""

from wardfed.dictionary.lookup import built_in
from wardfed.modalities.clinical.modality import Clinical
from wardfed.modalities.modality import modality_of
from wardfed.study.schema import Study
from wardfed_client.config import MOST_EXAMPLES_BY_RULE

# The keys that may differ from their defaults, by table. `rules` and `include` stay out: they can aim at one patient.
_KEYS = {
    "": "format_version name title result description purpose members task variables model training trees privacy "
    "evaluation",
    "task": "kind index_event examples most_examples end_events competing_events lookback_hours window_hours "
    "token_hours gap_hours horizon_hours outcome label positive negative classes class_weights typical log "
    "largest_error",
    "variables": "scaling statistics supported_ranges imputation least_correlation count_earlier summaries series "
    "static categories codes",
    "model": "kind width layers heads fusion hidden residual_scale logit_offset damping",
    "training": "algorithm rounds sample_rate clip_norm learning_rate cooldown momentum local_epochs proximal",
    "trees": "rounds growing_rounds per_round depth cliffs learning_rate share vote",
    "privacy": "epsilon delta colluders least_sites statistics_share statistics_norm most_patients_per_site",
    "evaluation": "holdout subgroups most_examples most_positives thresholds",
}


def is_plain(study: Study) -> bool:
    """Says whether the study uses only kinds and keys that are known to need no person's judgement."""
    task, stated = study.task, study.model_dump(exclude_defaults=True)
    return (
        all(set(stated.get(table, ()) if table else stated) <= set(keys.split()) for table, keys in _KEYS.items())
        and study.purpose in ("model", "feasibility")
        and task.kind in ("binary", "multi-class", "regression")
        and study.model.kind in ("transformer", "cnn", "lstm", "linear", "dense")
        and type(modality_of(study)) is Clinical
        # With "occurs", a no rests on follow-up, and only a person may look at that.
        and task.label in ("value", "days-until")
        and (task.examples in ("first", "hourly") or task.most_examples <= MOST_EXAMPLES_BY_RULE)
        and "note" not in map(built_in().key, study.codes)
        and not study.exposes_updates
    )
