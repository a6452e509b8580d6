"""Names for the sites of a study that is only simulated or planned."""

from collections.abc import Mapping
from typing import Any

from wardfed.study.schema import Study
from wardfed.study_files.loading import Overrides, load_study
from wardfed.terminal.options import DEFAULT_SITES


def load_study_for(source: str | Mapping[str, Any], overrides: Overrides | None, sites: int | None) -> Study:
    """Loads a study, and returns it `with_stand_ins`."""
    return with_stand_ins(load_study(source, overrides or ()), sites)


def with_stand_ins(study: Study, sites: int | None) -> Study:
    """Returns the study with `sites` members, called site-1 and so on.

    The study's own members stay, unless another number of sites is asked for.
    """
    if study.members and sites in (None, len(study.members)):
        return study
    return study.with_members([f"site-{number}" for number in range(1, (sites or DEFAULT_SITES) + 1)])
