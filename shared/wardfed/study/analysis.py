"""The `[analysis]` table, whose keys depend on the study's purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from wardfed.settings import Settings

if TYPE_CHECKING:
    from wardfed.study.schema import Study


class AnalysisSettings(Settings):
    """What one kind of analysis needs to know, beyond the cohort and the variables."""

    def check(self, study: Study) -> None:
        """Raises ValueError if the settings do not suit the rest of the study."""

    def in_words(self, study: Study) -> str:
        """Returns what the settings ask for, in sentences for the person who approves the study."""
        return ""
