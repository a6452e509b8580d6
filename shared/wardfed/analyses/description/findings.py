"""What `summary.json` says of a description, worked out from the opened total."""

from typing import Any

import numpy as np
from scipy.linalg import block_diag

from wardfed.analyses.description import kaplan_meier, table_one
from wardfed.analyses.description.counting import Census
from wardfed.analyses.description.counts import Counts, Sizes
from wardfed.analyses.description.traits import Values
from wardfed.metrics.histograms import Floats

NOT_RECORDED = "not recorded"


def findings_of(census: Census, total: Floats, deviation: float) -> dict[str, Any]:
    """Returns the flow and, unless the cohort drowns in noise of this deviation, the groups, Table 1 and the curves."""
    of_reasons, of_sizes, *of_blocks = np.split(total, np.cumsum(census.lengths)[:-1])
    grouping, blocks = census.grouping, zip(of_blocks, census.blocks, strict=True)
    sizes = Sizes.decoded(of_sizes, census.groups_code, deviation, last_is_rare=grouping.can_lack)
    flow = _flow(census.reasons, Sizes.decoded(of_reasons, census.reasons_code, deviation), sizes.pooled())
    findings: dict[str, Any] = {"flow": flow, "by": grouping.name, "groups": None, "variables": None, "survival": None}
    if not sizes.is_clear(np.ones(grouping.cells)):
        return findings

    def next_counts(sizes: Sizes) -> Counts:
        return Counts.decoded(*next(blocks), deviation, sizes)

    names, variables = [*grouping.levels, NOT_RECORDED], []
    findings["groups"] = [
        {"level": name, "patients": sizes.count(group), "share": table_one.share_of_cohort(sizes, group)}
        for name, group in zip(names, np.eye(grouping.cells), strict=False)
    ]
    for trait in census.traits:
        counts = next_counts(sizes)
        if isinstance(trait, Values):
            quartiles = table_one.of_values(trait, next_counts(counts.within(np.array([1.0, 0.0]))))
            variables.append(
                {"name": trait.name, "unit": trait.unit, **quartiles, "missing": table_one.missing(counts)}
            )
        else:
            variables.append({"name": trait.name, **table_one.of_levels(trait, counts)})
    if times := census.times:
        counts = next_counts(sizes if census.times_are_grouped else sizes.pooled())
        curves = kaplan_meier.curves(times, counts, by_group=census.times_are_grouped)
        findings["survival"] = {"unit": times.unit, **curves}
    return findings | {"variables": variables}


def _flow(reasons: list[str], outside: Sizes, cohort: Sizes) -> dict[str, Any]:
    """Only a reason that is clear of the noise is named. The others are added up."""
    everyone = Sizes(
        np.append(outside.raw, cohort.raw),
        block_diag(outside.covariance, cohort.covariance),
        np.append(outside.fitted, cohort.fitted),
    )
    each = np.eye(len(reasons))
    is_named = np.array([outside.is_clear(one) for one in each])
    return {
        "records": everyone.count(np.ones(len(everyone.raw))),
        "left_out": outside.count(each.sum(0)),
        "reasons": {
            reason: outside.count(one) for reason, one, named in zip(reasons, each, is_named, strict=True) if named
        },
        "other_reasons": outside.count(each[~is_named].sum(0)),
        "cohort": cohort.count(np.ones(1)),
    }
