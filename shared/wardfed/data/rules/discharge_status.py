"""One rule for how a stay ended, in every format: the patient died, left alive, is still there, or it is not known."""

import functools
import re
import unicodedata
from collections import Counter

import polars as pl

from wardfed.data import parsing
from wardfed.data.events import ALIVE, DIED, NO_WORDS, UNKNOWN, UNKNOWN_WORDS, YES_WORDS, as_events, happened
from wardfed.data.mapping import Mapping
from wardfed.dictionary.telling_names import holds_discharge_status
from wardfed.naming import plain_name

IN_HOSPITAL = "still in hospital"
OUTCOMES = ("death_in_hospital", "death")  # What follows from the statuses.
STATUS = "(status)"  # The code of what a column or row of statuses says, until it has been joined to its discharge.

_NOT_UNDERSTOOD = "not understood: "
_NUBC_ALIVE = [*range(1, 8), 21, 43, 50, 51, *range(61, 67), 69, 70, *range(81, 96)]
_OMOP_ALIVE = [
    *(8536, 581476, 38004519),  # Home.
    *(8863, 8676, 8615, 8546, 8970, 42898160),  # Nursing homes and hospices.
    *(8717, 8920, 8971, 9201, 38004277, 38004279, 38004285),  # Other hospitals, and rehabilitation.
    *(4021968, 40482021),  # Against advice.
]
_CODES = {
    # The UB-04 form's patient discharge status, which HL7 version 2 shares as its table 0112.
    "nubc": {DIED: [20, 40, 41, 42], IN_HOSPITAL: [9, 30], ALIVE: _NUBC_ALIVE},
    "snomed": {
        DIED: [371828006, 419099009],
        ALIVE: [306689006, 371827001, 438949009, 225928004, 445060000, 34596002, 19712007],
    },
    "omop": {
        DIED: [4216643, 434489, 4306655],
        IN_HOSPITAL: [32220],
        ALIVE: _OMOP_ALIVE,
    },
}
_BY_CODE = {
    f"{system}/{code}": status for system, some in _CODES.items() for status, codes in some.items() for code in codes
}
# FHIR's codes, and other names that the words below would miss.
_BY_CODE |= {
    "exp": DIED,
    "non-survivor": DIED,
    "nonsurvivor": DIED,
    **dict.fromkeys(["hosp", "long", "psy", "aadvice", "other-hcf"], ALIVE),
}
_DEAD, _LIVING = r"(exp|expired|died|dead|death|deceased)", r"(alive|surviv(ed|or)|living)"
_DOUBTS = (
    r"\b(not|no|non|never|didn t|unknown if)( \w+)? (die|dea|dec|exp|alive|surviv|living)",
    rf"\b({_DEAD}|{_LIVING}) (or|(status )?(is )?(no|n|false|0|unk|unknown|not known|uncertain|unclear)$)\b",
    rf"\b({_DEAD} {_LIVING}|{_LIVING} {_DEAD}|{_DEAD} .*after discharge)\b",
)
# The first that fits decides. What a negation or a doubt leaves of a word is not guessed.
_BY_WORD = [
    (None, "|".join(_DOUBTS)),
    (DIED, rf"\b({_DEAD}|morgue|mortuary|funeral|coroner|stillb\w+|organ donor)\b"),
    (IN_HOSPITAL, r"\b(still( an?| in)? (in ?)?(patient|hospital\w*|admitted|house)|not( yet| been)* discharged)\b"),
    (ALIVE, r"\b(alive|home)\b"),
    # A move within a hospital does not say how the stay ended.
    (None, r"\b(\w{0,2}icu|ccu|hdu|itu|(intensive|critical) care|step ?down|floor|ward|internal|operating|theatre)\b"),
    (
        ALIVE,
        rf"\b({_LIVING}|hospice|rehab\w*|nursing|snf|ltac?h?|advice|ama|psych\w*|long term|"
        r"facility|transfer(red)?|self care|routine|usual (place of )?residence|eloped|court|jail|prison|"
        r"(acute( care)?|other|another|short term( general)?|critical access) hospital)\b|^discharged$",
    ),
]
_SAYS_NOTHING = {"oth", "other", "nomatchingconcept"}
_SAYS_UNKNOWN = set(map(plain_name, UNKNOWN_WORDS))
_CACHE_SIZE, _MOST_NAMED = 2**12, 8


class Statuses:
    """Reads all the discharge statuses of one source."""

    def __init__(self, mapping: Mapping) -> None:
        # A reader clears this if the source has no table or column for deaths. That nobody in it died is no reason.
        self.deaths_are_recorded = True
        self._dictionary = mapping.dictionary
        words = mapping.dictionary.variables["death_in_hospital"].words
        self._own = {plain_name(word): DIED if died else ALIVE for word, died in words.items()}
        self._not_understood: Counter[str] = Counter()
        self.read = functools.lru_cache(_CACHE_SIZE)(self._read)
        self._has_deaths = False
        self._unsettled: list[pl.DataFrame] = []  # Discharges without a status, and what may settle them.

    def is_given_by(self, code: str) -> bool:
        """Says whether a column or row under this name holds a discharge status."""
        return holds_discharge_status(self._dictionary.name_of(code))

    def _read(self, *names: str | None) -> str | None:
        """Returns a `hospital_discharge`'s value from all the codes and words for its status, or None without any.

        A code is written `nubc/20`, `snomed/371828006` or `omop/4216643`, or bare if it has another system.
        """
        given = [name.strip() for name in names if name and name.strip()]
        own = {self._own.get(plain_name(one)) for name in given for one in (name, name.rpartition("/")[2])} - {None}
        # Beside any other name, a bare number is more likely the site's own code than the UB-04 form's.
        telling = [name for name in given if not (name.isdigit() and len(name) == 2)] or given
        found = own or set(map(_status, telling)) - {None}
        for status in (DIED, IN_HOSPITAL, ALIVE, UNKNOWN):
            if status in found:
                return status
        if not given or not _SAYS_NOTHING.isdisjoint(map(plain_name, given)):
            return None
        return _NOT_UNDERSTOOD + given[0]

    def of(self, cells: pl.Series) -> pl.Series:
        """Returns the status that `read` finds in each cell."""
        texts = parsing.texts(cells)
        statuses = {text: self.read(text) for text in texts.drop_nulls().unique()}
        return texts.replace_strict(statuses, default=None, return_dtype=pl.String)

    def among(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Returns a batch's events, with each discharge's text as a status, and a `STATUS` for each status given apart.

        A reader that knows a better time for a status than its row's gives the row twice: as a batch that has the
        column `is_copy`, for the event alone, and as one that has `only_status`.
        """
        events = as_events(rows)
        if "is_copy" in rows:
            return events
        is_apart = events["code"].is_in(list(filter(holds_discharge_status, events["code"].unique())))
        written = events["text_value"].fill_null(parsing.texts(events["numeric_value"]))
        is_discharge = events["code"] == "hospital_discharge"
        if "is_id" in rows:  # A wide table's column without times holds answers.
            is_discharge &= rows["is_id"].ne_missing(False) | written.is_null()
        texts = written.filter(is_discharge | is_apart).drop_nulls()
        statuses = {text: self._counted(text, count) for text, count in texts.alias("text").value_counts().iter_rows()}
        status = pl.lit(written.replace_strict(statuses, default=None, return_dtype=pl.String))
        # To "was the patient discharged?", a yes leaves the status open.
        answer = pl.lit(written).str.to_lowercase()
        is_yes, is_no = (answer.is_in(words) for words in (YES_WORDS, NO_WORDS))
        own: pl.Expr = pl.when(is_no).then(pl.lit(IN_HOSPITAL)).when(~is_yes).then(status)
        if not self.deaths_are_recorded:
            own = own.fill_null(UNKNOWN)
        apart = events.select("subject_id", "time", code=pl.when(is_apart).then(pl.lit(STATUS)))
        apart = apart.with_columns(text_value=status).drop_nulls(["code", "text_value"])
        if "only_status" in rows:
            return as_events(apart)
        events = events.with_columns(
            numeric_value=pl.when(~is_discharge).then("numeric_value"),
            text_value=pl.when(is_discharge).then(own).otherwise("text_value"),
        )
        return pl.concat([events, as_events(apart)])

    def note(self, events: pl.DataFrame) -> None:
        """Notes a batch's deaths and its discharges without a status, for `problems`. Call it with every batch."""
        if (
            self._has_deaths
            or not (is_telling := events["code"].is_in(["hospital_discharge", STATUS, *OUTCOMES])).any()
        ):
            return
        code, events = pl.col("code"), events.filter(is_telling)
        self._has_deaths = (events["code"] == "death").any()
        is_settled = (code == "hospital_discharge") & pl.col("text_value").is_not_null()
        self._unsettled.append(events.filter(~is_settled, happened() | (code != "hospital_discharge"))[:, :3])

    def problems(self) -> list[str]:
        """Returns problems with statuses that are blank or not understood.

        They matter only to a study that reads one of the `OUTCOMES`.
        """
        return [*self._of_words(), *self._of_blanks()]

    def _of_blanks(self) -> list[str]:
        if self._has_deaths or not self._unsettled:
            return []
        code = pl.col("code")
        blanks = (code == "hospital_discharge").sum().cast(pl.Int64) - (code == STATUS).sum()
        patients = pl.concat(self._unsettled).unique().group_by("subject_id")
        counts = patients.agg(blanks=pl.when(~(code == "death_in_hospital").any()).then(blanks.clip(0)))
        if not (count := counts["blanks"].sum()):
            return []
        return [
            f"{count:,} discharges have no status and count as alive, but the records hold no death record at all. "
            "If deaths were not exported, export them, or give each discharge its status."
        ]

    def _of_words(self) -> list[str]:
        if not (counts := self._not_understood):
            return []
        named = ", ".join(f"{text!r:.50} ({count:,})" for text, count in counts.most_common(_MOST_NAMED))
        return [
            f"{counts.total():,} discharge statuses are not understood, so those stays have no death_in_hospital: "
            f"{named}{' and more' * (len(counts) > _MOST_NAMED)}. List each in the mapping under "
            "[variables.death_in_hospital.words], with 1 for died and 0 for alive."
        ]

    def _counted(self, text: str, count: int) -> str | None:
        if text in (DIED, ALIVE, IN_HOSPITAL, UNKNOWN):
            return text
        status = text if text.startswith(_NOT_UNDERSTOOD) else self.read(text)
        if status is None or not status.startswith(_NOT_UNDERSTOOD):
            return status
        if text.lower() not in (*YES_WORDS, *NO_WORDS):
            self._not_understood[status.removeprefix(_NOT_UNDERSTOOD)] += count
        return UNKNOWN


def _status(name: str) -> str | None:
    code = unicodedata.normalize("NFKC", name).lower().removesuffix(".0")
    # A lone digit is more often a site's own code, and its 1 may well mean "died".
    if found := re.fullmatch(r"(?:nubc/0?(\d\d?)|(\d\d))", code):
        return _BY_CODE.get(f"nubc/{int(found[1] or found[2])}")
    if known := _BY_CODE.get(code) or _BY_CODE.get(f"snomed/{code}"):
        return known
    if plain_name(name) in _SAYS_UNKNOWN:
        return UNKNOWN
    words = " ".join(re.findall(r"[^\W_]+", code[:200]))
    return next((status for status, pattern in _BY_WORD if re.search(pattern, words)), None)
