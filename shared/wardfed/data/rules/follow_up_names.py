"""The usual headings for when follow-up began and ended. Each column stays a variable of its own."""


def _spellings(*stems: str) -> list[str]:
    return [form.format(stem) for stem in stems for form in ("{}_date", "date_of_{}", "date_{}", "{}_time", "{}_dt")]


BASELINES = _spellings(
    *("baseline", "index", "enrolment", "enrollment", "entry", "inclusion", "recruitment"),
    *("randomisation", "randomization"),
)
_ENDS = ("last_contact", "last_follow_up", "last_fu", "last_seen", "last_known_alive", "end_of_follow_up", "censoring")
LAST_CONTACTS = [*_ENDS, *_spellings(*_ENDS, "censor")]
