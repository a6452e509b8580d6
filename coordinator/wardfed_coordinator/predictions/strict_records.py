"""The Python API's refusal of records that a command would score with a note."""

import difflib

from wardfed.checking.faults import faults, unread_codes
from wardfed.data.cohort.tally import Tally
from wardfed.data.ingestion.findings import EXPECTED, OUTSIDE_SITE_RANGE, UNKNOWN_UNIT
from wardfed.data.ingestion.store import EventStore
from wardfed.data.mapping import Mapping
from wardfed.errors import UserError
from wardfed.modalities.examples import build_examples
from wardfed.prediction.predictor import Predictor

_MOST_NAMED = 20


def check_strictly(predictor: Predictor, events: EventStore, mapping: Mapping) -> None:
    """Raises one UserError that names every fault in the records, if they have any.

    A variable that the dictionary knows and the model does not read is no fault.
    """
    study, tally, findings = predictor.study, Tally(), events.findings
    examples = build_examples(events.parts(), study, labelled=False, tally=tally)
    known = {*mapping.dictionary.variables, mapping.table.row_event, *map(str.casefold, mapping.ignore)}
    unknown = sorted(code for code in unread_codes(tally, findings) if code.casefold() not in known)
    found = [f"{code!r:.60} is an unknown variable.{_hint(code, predictor)}" for code in unknown[:_MOST_NAMED]]
    found += [fault.message for fault in faults(study, tally, findings)]
    found += [
        f"{count:,} values cannot be used: {reason}."
        for (_, reason), count in findings.dropped.items()
        if reason not in (*EXPECTED, UNKNOWN_UNIT, OUTSIDE_SITE_RANGE)
    ]
    if blank := list(dict.fromkeys(examples.ids[~predictor.is_measured(examples)])):
        more = f" and {len(blank) - _MOST_NAMED:,} more" * (len(blank) > _MOST_NAMED)
        found.append(
            f"Nothing that the model reads was measured for {', '.join(map(repr, blank[:_MOST_NAMED]))}{more}."
        )
    if found:
        raise UserError("\n".join([*found, "Mend these, or pass over them with strict=False."]))


def _hint(code: str, predictor: Predictor) -> str:
    close = difflib.get_close_matches(code.lower(), predictor.study.variables.names, 1)
    return f" Did you mean {close[0]!r}?" if close else ""
