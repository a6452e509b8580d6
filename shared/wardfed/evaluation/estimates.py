"""What the noised histograms say, with 95% intervals. It is all post-processing, and costs no privacy."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from scipy.special import expit

from wardfed.evaluation.alternative import beats_alternative
from wardfed.evaluation.curves import Smoothed, banded
from wardfed.evaluation.denoising import Denoiser, without_negatives
from wardfed.evaluation.intervals import WIDEST_SHARE, Interval, widest_intervals, written
from wardfed.evaluation.measurement import NOISE_IN_A_TOTAL, RECONSTRUCTION, Measurement, NoisedHistogram
from wardfed.evaluation.recalibration import Recalibration
from wardfed.evaluation.subgroups import group_title
from wardfed.evaluation.thresholds import intervals_at, thresholds_for
from wardfed.metrics import scores
from wardfed.metrics.histograms import BINS, Floats, Histogram
from wardfed.metrics.risks import figures_of_fit
from wardfed.study.schema import Study
from wardfed.tasks.task import Task

_AT_THE_THRESHOLD = ["accuracy", "precision", "recall", "f1"]
# These are judged on the histogram from which the recalibration and the threshold came.
IN_SAMPLE = [*_AT_THE_THRESHOLD, "mean_risk", "calibration_error"]
IN_SAMPLE += ["brier_score", "calibration_slope", "calibration_intercept"]
TOO_WIDE = "Its 95% interval is too wide to say anything."
TOO_FEW = "Too few were held out to tell from the noise."
TOO_FEW_IN_ALL = "There were too few to tell from the noise."  # Where nobody is held out.

_DRAWS, _DENOISED_DRAWS = 400, 50
_LEAST_EXAMPLES, _LEAST_DEVIATIONS = 5, 3
_LEAST_EVIDENCE = 3.72  # Standard deviations. Luck takes a useless model that far once in 10,000 runs.
_WIDTH_IN_A_SUBGROUP = 0.75  # Subgroups are many and are read against each other, so their intervals must be tighter.


def is_telling(noised: NoisedHistogram, task: Task) -> bool:
    """Says whether the rows that a good model ranks high, and the others, each stand clear of their noise."""
    totals = noised.histogram.counts.sum(-1)
    sides = np.array([[False], [True]]) == (task.row_scores(totals.clip(0)) > 0)
    least = np.maximum(_LEAST_EXAMPLES, _LEAST_DEVIATIONS * NOISE_IN_A_TOTAL * np.sqrt(sides @ noised.deviations**2))
    return bool((sides @ totals >= least).all())


def evidence_of_skill(noised: NoisedHistogram, task: Task) -> float:
    """Returns the z-score of a rank test, allowing for the noise, that the model ranks the rows as it should."""
    counts = noised.histogram.counts
    everyone, totals = without_negatives(counts.sum(0)), counts.sum(-1).clip(0)
    shares, row_scores = totals / totals.sum(), task.row_scores(totals)
    ranks, factors = (everyone.cumsum() - everyone / 2) / everyone.sum() - 0.5, row_scores - shares @ row_scores
    sampling = (everyone @ ranks**2) * (noised.most_per_patient @ (shares * factors**2))
    noise = np.sum((RECONSTRUCTION @ ranks) ** 2) * np.sum((factors * noised.deviations) ** 2)
    return float(factors @ counts @ ranks / np.sqrt(sampling + noise + 1e-12))


def estimates(
    study: Study,
    total: Floats,
    deviation: float,
    recalibration: Recalibration | None,
    *,
    threshold: float | None = None,
) -> dict[str, Any]:
    """Returns the `evaluation` of `summary.json`: every metric with its interval, overall and by subgroup.

    `total` is the noised sum of the sites' measurements, and `deviation` the standard deviation of its noise. Without
    a recalibration, a `threshold` judges a finished binary model as it is, and nothing is in-sample.
    """
    threshold = recalibration.threshold if recalibration else threshold
    measurement, task, ranking = Measurement(study), study.task, study.task.ranking_metric
    opened = measurement.opened(total, deviation)
    telling = [one for one in range(task.outputs) if is_telling(opened[0][one], task)]
    denoised = _denoised(task, measurement, opened)
    # Made one at a time, since each is large.
    groups = (_Group(task, *own, recalibration, threshold or 0.5) for own in zip(opened, denoised, strict=True))
    overall = next(groups)
    intervals = overall.intervals(telling) | (overall.fit() if telling else {})
    widest = widest_intervals(intervals)
    # The classes' parts hold the same patients, so their evidence does not add up.
    is_proven = bool(telling) and (
        intervals[ranking].low > 0.5
        and float(np.mean([evidence_of_skill(opened[0][one], task) for one in telling])) > _LEAST_EVIDENCE
    )
    if recalibration and telling and not is_proven and intervals[ranking].width > widest[ranking]:
        widest |= dict.fromkeys(_AT_THE_THRESHOLD, 0.0)  # It was chosen on noise, which their intervals leave out.
    too_few = TOO_FEW if study.trains else TOO_FEW_IN_ALL
    found = _shown(intervals, widest | {ranking: np.inf} if is_proven else widest, too_few)
    tighter = {name: _WIDTH_IN_A_SUBGROUP * width for name, width in widest.items()}
    result: dict[str, Any] = {
        "kind": task.kind,
        "examples": overall.examples(),
        **found,
        "better_than_chance": is_proven if ranking not in found["withheld"] and found["figures"] else None,
        "in_sample": IN_SAMPLE if recalibration else [],
        "subgroups": [
            {"variable": variable, "level": level, "title": group_title(study, str(variable), level)}
            | {
                "examples": one.examples(),
                **_shown(one.intervals(telling if found["figures"] else []), tighter, too_few),
            }
            for (variable, level, _), one in zip(measurement.groups[1:], groups, strict=True)
        ],
    }
    if found["figures"] and recalibration:
        result["recalibration"] = {"slope": recalibration.slope, "intercept": recalibration.intercept}
    if found["figures"] and task.gives_risk:
        result |= {
            "threshold": threshold or 0.5,
            "calibration_error_from_noise": round(overall.error_from_noise(), 4),
            "curves": overall.curves(0, found["figures"]),
        }
    if found["figures"] and task.follow_up:
        result["curves"] = {"roc": None, "precision_recall": None, "calibration": overall.bands(0)}
    if found["figures"] and task.has_risks:
        result["thresholds"] = overall.at_thresholds(study, too_few)
        result["curves"]["smooth"] = result["curves"].get("smooth", {}) | overall.risk_curves(study)
    if found["figures"] and "error_gain" in intervals:
        result["curves"] = {"smooth": overall.error_curves(intervals)}
    if found["figures"] and task.class_levels:
        result["classes"] = [overall.of_class(one, one in telling, too_few) for one in range(task.outputs)]
    return result | {"better_than_alternative": beats_alternative(result, study)}


def _denoised(task: Task, measurement: Measurement, opened: Sequence[Sequence[NoisedHistogram]]) -> Iterator[Floats]:
    """Yields each group's counts, in all rows of all parts. Every figure follows from this one estimate."""
    denoiser = Denoiser(task.parts())
    yield (everyone := denoiser.of_everyone(_counts(opened[0]), _deviations(opened[0])))
    for _, numbers in groupby(range(1, len(opened)), lambda number: measurement.groups[number].variable):
        levels = [opened[number] for number in numbers]
        yield from denoiser.of_levels(np.stack(list(map(_counts, levels))), _deviations(levels[0]), everyone)


def _shown(intervals: Mapping[str, Interval], widest: Mapping[str, float], too_few: str) -> dict[str, Any]:
    """A figure that is withheld is None, and `withheld` has the reason under its name, or under `figures` for all."""
    shown = {name: written(name, one) if one.width <= widest[name] else None for name, one in intervals.items()}
    if not any(shown.values()):
        return {"figures": None, "withheld": {"figures": too_few}}
    reasons = {name: TOO_WIDE if widest[name] else too_few for name, one in shown.items() if not one}
    return {"figures": shown, "withheld": reasons}


class _Group:
    """Estimates come from the denoised counts, and intervals from drawing the noise and the patients again."""

    def __init__(
        self,
        task: Task,
        noised: Sequence[NoisedHistogram],
        denoised: Floats,
        recalibration: Recalibration | None,
        threshold: float,
    ):
        self._task, self._noised, self._recalibration, self._threshold = task, noised, recalibration, threshold
        self._random = np.random.default_rng(0)  # So that everyone who holds the model gets the same intervals.
        self._denoiser = Denoiser(task.parts())
        self._estimate = self._histograms(denoised, is_noised=False)
        self._unbiased = self._denoiser.agreed(_counts(noised) + self._noise())
        # One more patient, anywhere, keeps a figure of 0% or 100% from looking certain.
        self._luck = self._patients(denoised, 1 / BINS) - denoised
        self._draws = self._histograms(self._unbiased + self._luck, is_noised=True)
        estimate, draws = task.risks(self._estimate), task.risks(self._draws)
        self._risks = (estimate, draws) if estimate and draws else None

    def examples(self) -> dict[str, int]:
        estimate, draws = (parts[-1].counts.sum((-2, -1)) for parts in (self._estimate, self._draws))
        return {end: round(value) for end, value in Interval.around(estimate, draws).written(most=np.inf).items()}

    def intervals(self, classes: Sequence[int]) -> dict[str, Interval]:
        if not classes:
            return {}
        ways, ranking = (self._estimate, self._without_strays(), self._draws), self._task.ranking_metric
        found, ranked, draws = (self._task.metrics(one, self._threshold, classes) for one in ways)
        found[ranking] = ranked[ranking]
        if self._task.class_levels:  # The classes' parts were drawn apart, but hold the same patients.
            together = self._histograms(self._unbiased + self._luck * len(classes) ** 0.5, is_noised=True)
            wider = self._task.metrics(together, self._threshold, classes)
            draws |= {name: wider[name] for name in ("auroc", "auprc")}
        for name, spread in self._task.spreads(self._estimate).items():
            of_noise = self._task.metrics(self._histograms(self._unbiased, is_noised=True), self._threshold, classes)
            patients = self._estimate[-1].counts.sum() / self._noised[-1].most_per_patient.max()
            luck = draws[name] - of_noise[name]
            draws[name] = of_noise[name] + luck * min(1, spread / max(luck.std() * np.sqrt(patients), 1e-12))
        intervals = {name: Interval.around(found[name], draws[name]) for name in found}
        if self._task.gives_risk:  # Noise moves it by no more than the error that it would make on its own.
            error, reach = float(found["calibration_error"]), np.quantile(self._errors(self._if_calibrated()), 0.95)
            intervals["calibration_error"] = Interval(error, error - float(reach), error + float(reach))
        return intervals

    def fit(self) -> dict[str, Interval]:
        if not self._risks:
            return {}
        estimate = self._task.risks(self._without_strays()) or self._risks[0]
        found, draws = (figures_of_fit(one, like=self._risks[0]) for one in (estimate, self._risks[1]))
        return {name: Interval.around(found[name], draws[name]) for name in found}

    def at_thresholds(self, study: Study, too_few: str) -> list[dict[str, Any]]:
        if not self._risks:
            return []
        totals, results = self._risks[0].counts.sum(-1), []
        for threshold in thresholds_for(study, self._risks[0]):
            intervals = intervals_at(threshold, self._risks, Interval.around)
            # A net benefit is at most the prevalence, so one that is less certain than that says nothing.
            widest = dict.fromkeys(["net_benefit", "net_benefit_gain"], 2 * float(totals[1] / totals.sum()))
            widest = widest_intervals(intervals) | widest | {"net_benefit_of_all": np.inf}
            results.append({"threshold": threshold, **_shown(intervals, widest, too_few)})
        return results

    def risk_curves(self, study: Study) -> dict[str, Any]:
        if not self._risks:
            return {}
        smoothed, thresholds = Smoothed(*self._risks), thresholds_for(study, self._risks[0])
        return {"calibration": smoothed.calibration(), "decision": smoothed.decision(thresholds)}

    def error_curves(self, intervals: Mapping[str, Interval]) -> dict[str, Any]:
        """Returns the share of errors within each size, in the label's own unit where that was counted."""
        usual = intervals.get("baseline_absolute_error_in_unit", intervals["baseline_absolute_error"]).estimate
        limits = np.linspace(0, min(3 * usual, self._task.error_limit or np.inf), 41)
        found, draws = (self._task.shares_within(one, self._estimate, limits) for one in (self._estimate, self._draws))
        names = "errors", "baseline_errors"
        return {
            name: banded(limits, own, drawn, WIDEST_SHARE) for name, own, drawn in zip(names, found, draws, strict=True)
        }

    def of_class(self, one: int, is_measured: bool, too_few: str) -> dict[str, Any]:
        found, draws = (scores.figures_of_class(parts, one) for parts in (self._estimate, self._draws))
        intervals = {name: Interval.around(found[name], draws[name]) for name in found if is_measured}
        shown = _shown(intervals, widest_intervals(intervals), too_few)
        curves = shown["figures"] and self.curves(one, shown["figures"])
        return {"class": self._task.class_names[one], **shown, "curves": curves}

    def curves(self, part: int, shown: Mapping[str, Any]) -> dict[str, Any]:
        """A curve is withheld with the area under it."""
        estimate = self._estimate[part]
        wrong, right = (np.append(0, totals) for totals in scores.flagged_from_top(estimate))
        is_clear = right + wrong >= NOISE_IN_A_TOTAL * self._noised[part].deviations.max() + 1
        recall, precision = right / right[-1].clip(1e-9), right[is_clear] / (right + wrong)[is_clear]
        smoothed = Smoothed(estimate, self._draws[part])
        return {
            "roc": shown["auroc"] and _points(wrong / wrong[-1], recall),
            "precision_recall": shown["auprc"] and shown["prevalence"] and _points(recall[is_clear], precision),
            "calibration": self.bands(part),
            "smooth": {
                "roc": smoothed.roc() if shown["auroc"] else [],
                "precision_recall": smoothed.precision_recall() if shown["auprc"] and shown["prevalence"] else [],
                "calibration": smoothed.calibration(),
            },
        }

    def bands(self, part: int) -> list[dict[str, Any]]:
        """A band of risk is withheld by its own interval."""
        estimate = self._estimate[part]
        drawn_examples, _, drawn = self._task.calibration_bands(self._draws[part], like=estimate)
        bands = [
            (float(expected / examples), Interval.around(observed / examples, rates))
            for examples, expected, observed, rates in zip(
                *self._task.calibration_bands(estimate), (drawn / drawn_examples).T, strict=True
            )
            if examples >= 1
        ]
        return [
            {"predicted": round(risk, 4), "observed": rate.written()}
            for risk, rate in bands
            if rate.width <= WIDEST_SHARE
        ]

    def error_from_noise(self) -> float:
        """Returns the calibration error that a perfectly calibrated model would show here, on average."""
        return float(self._errors(without_negatives(self._if_calibrated()[:_DENOISED_DRAWS])).mean())

    def _without_strays(self) -> list[Histogram]:
        """Denoising leaves stray examples, which lower a ranking or a slope. It trims only a pair of rows."""
        has_strays = len(self._noised[0].deviations) > 2
        return self._histograms(_counts(self._noised), is_noised=True) if has_strays else self._estimate

    def _if_calibrated(self) -> Floats:
        risks, everyone = expit(self._estimate[0].values), self._estimate[0].counts.sum(0)
        return self._patients(everyone * [1 - risks, risks]) + self._noise()

    def _errors(self, counts: Floats) -> Floats:
        estimate = self._estimate[0]
        examples, expected, observed = scores.calibration_bands(estimate._replace(counts=counts), like=estimate)
        errors: Floats = abs(expected - observed).sum(-1) / examples.sum(-1).clip(1e-9)
        return errors

    def _histograms(self, counts: Floats, is_noised: bool) -> list[Histogram]:
        parts = zip(self._noised, self._denoiser.by_part(counts), strict=True)
        histograms = [part.histogram._replace(counts=own, is_noised=is_noised) for part, own in parts]
        return list(map(self._recalibration.applied_to, histograms)) if self._recalibration else histograms

    def _noise(self) -> Floats:
        deviations = _deviations(self._noised)
        noise: Floats = self._random.normal(size=(_DRAWS, len(deviations), BINS)) @ RECONSTRUCTION * deviations[:, None]
        return noise

    def _patients(self, counts: Floats, prior: float = 0.0) -> Floats:
        """Draws a Bayesian bootstrap. A patient's examples come and go together, in lots of the most that one has."""
        lots = np.concatenate([part.most_per_patient for part in self._noised])[:, None]
        drawn: Floats = lots * self._random.standard_gamma(counts / lots + prior, (_DRAWS, *counts.shape))
        return drawn


def _counts(parts: Sequence[NoisedHistogram]) -> Floats:
    return np.concatenate([part.histogram.counts for part in parts])


def _deviations(parts: Sequence[NoisedHistogram]) -> Floats:
    return np.concatenate([part.deviations for part in parts])


def _points(across: Floats, up: Floats) -> list[list[float]]:
    return list(map(list, dict.fromkeys(zip(across.round(4).tolist(), up.round(4).tolist(), strict=True))))
