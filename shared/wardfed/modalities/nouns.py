"""What a study's model, examples and counts are called in a text for people."""

from wardfed.privacy.units import PATIENT
from wardfed.study.schema import Study

DOCUMENT_AS_UNIT = (
    "A document that is filed under no patient counts as a patient of its own. A person who appears in several such "
    "documents counts once for each, and is less protected."
)
BEATS_ARE_ALIKE = (
    "The intervals treat beats as independent, but one person's beats are alike. With few people held out they are "
    "far too narrow, and other people's figures may differ widely."
)


def reads_documents(study: Study) -> bool:
    variables = study.variables
    return study.model.kind == "mtsan" or bool(variables.notes and len(variables.names) == 1 and reads_rows(study))


def reads_rows(study: Study) -> bool:
    """Whether an example is one row of a table, with no window around it."""
    return study.task.index_event == "row" and not study.task.span_hours


def example_noun(study: Study) -> str:
    """What the model gives one answer for."""
    if study.variables.beats:
        return "beat"
    if reads_documents(study):
        return "document"
    each = "row" if reads_rows(study) else "stay"
    return {"first": "patient", "each": each, "hourly": "patient-hour"}[study.task.examples]


def unit_noun(study: Study) -> str:
    """What is sampled and clipped as one, and so what a count of "patients" counts."""
    is_one_document = reads_documents(study) and study.task.examples == "first"
    return "document" if is_one_document and study.privacy.unit == PATIENT else study.privacy.unit


def held_out_noun(study: Study) -> str:
    """A person's beats are held out together."""
    return "patient" if study.variables.beats else unit_noun(study)


def model_name(study: Study) -> str:
    return f"{study.model.kind} and {study.trees.count:,} boosted trees" if study.trees else study.model.kind
