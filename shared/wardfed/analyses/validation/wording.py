"""A validation's findings for people. Where there is an existing score, that is the alternative to beat."""

from collections.abc import Sequence

from wardfed.analyses.analysis import Findings
from wardfed.reporting.evaluation_sections import sections_of
from wardfed.reporting.exhibits import Estimate, Interval, Section, Table
from wardfed.reporting.model_verdict import verdict_on
from wardfed.reporting.notation import Notation, Verdict


def verdict(findings: Findings, cautions: Sequence[str], write: Notation) -> Verdict:
    """Returns the verdict. It is green only if the model also beats any score, at sites that did not train it."""
    found = verdict_on(findings["evaluation"], write)
    if score := findings["existing_score"]:
        found = _against_score(found, score, write)
    return _not_green(found)._replace(cautions=[*cautions, *found.cautions]) if cautions else found


def sections(findings: Findings, write: Notation) -> list[Section]:
    """Returns the comparison with any existing score, and then the evaluation's own sections."""
    evaluation, score, ranking = findings["evaluation"], findings["existing_score"], write.ranking
    if not (score and evaluation["figures"]):
        return sections_of(evaluation, write)
    rows: list[tuple[str, Estimate]] = [
        ("The model", write.cell(ranking, evaluation["figures"][ranking])),
        (score["name"], write.cell(ranking, score[ranking])),
        ("The model's lead", _lead(score["difference"]) if score["difference"] else write.cell(ranking, None)),
    ]
    lacking = write.in_full("count", score["patients_without"])
    beside = Section(
        "existing-score",
        "Beside the existing score",
        f"Both are judged on the same {write.members}, and the lead's interval allows for that.",
        [Table("existing-score", ["Ranked by", f"{write.title(ranking)}, with 95% interval"], rows)],
        notes=[f"The count of {write.members} who lack the score is {lacking}. They are in no figure here."],
    )
    return [beside, *sections_of(evaluation, write)]


def methods(findings: Findings, cautions: Sequence[str], write: Notation) -> str:
    """Returns the sentences for a paper's methods."""
    sentences = [
        f"A finished model ({write.study.model_name}, digest {findings['model_digest']}) was judged on the whole "
        "cohort, with no training and no recalibration. Its figures come from noised histograms of its outputs by "
        "outcome, and their 95% intervals from a bootstrap that drew both the cohort and the noise again."
    ]
    if score := findings["existing_score"]:
        sentences.append(
            f"It was compared with {score['name']}, and {write.members} who lacked that were left out of all figures. "
            f"The interval of the difference in {write.name(write.ranking)} is a normal one, with the paired "
            "influence-function (DeLong) variance plus that of the noise."
        )
    return " ".join([*sentences, *cautions])


def _against_score(alone: Verdict, score: Findings, write: Notation) -> Verdict:
    name, difference, metric = score["name"], score["difference"], write.name(write.ranking)
    if not difference:
        reason = f"{alone.reason} There are too few {write.members} with {name} to compare the two."
        return _not_green(alone)._replace(reason=reason)
    lead = _lead(difference)
    reason = (
        f"The model's {metric} less that of {name} is {lead.text} (95% interval {lead.ends}), where {name} has "
        f"{write.estimate(write.ranking, score[write.ranking])}. {alone.headline}. {alone.reason}"
    )
    if score[write.ranking]["high"] < 0.5:
        reason = f"{name} ranks {write.members} the wrong way round, so check analysis.score_direction. {reason}"
        return Verdict("unsure", f"The model cannot be compared with {name}", reason, alone.cautions)
    if difference["low"] > 0:
        but = ", but is not shown to be of much use" * (alone.tone in ("unsure", "bad"))
        return alone._replace(headline=f"The model ranks {write.members} better than {name}{but}", reason=reason)
    if difference["high"] < 0:
        return Verdict("bad", f"The model ranks {write.members} less well than {name}", reason, alone.cautions)
    return _not_green(alone)._replace(headline=f"The model is not shown to beat {name}", reason=reason)


def _not_green(found: Verdict) -> Verdict:
    return found._replace(tone="unsure") if found.tone == "good" else found


def _lead(difference: Interval) -> Estimate:
    estimate, low, high = (f"{difference[end]:+.3f}".replace("-", "−") for end in ("estimate", "low", "high"))
    return Estimate(estimate, f"{low} to {high}", difference)
