"""The `[analysis]` table, whose keys depend on the study's purpose."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from wardfed.settings import Settings

if TYPE_CHECKING:
    from wardfed.study.schema import Study


class AnalysisSettings(Settings):
    """What one kind of analysis needs to know, beyond the cohort and the variables."""

    runs_network: ClassVar[bool] = False  # Whether it builds the study's network, and so reads what that reads.
    cuts_numbers: ClassVar[bool] = True  # Whether a number's feature is cut at three widths of normal, as a model's is.

    def check(self, study: Study) -> None:
        """Raises ValueError if the settings do not suit the rest of the study."""

    def cautions(self, study: Study) -> list[str]:
        """Returns what the coordinator should know before the study begins, and its readers afterwards."""
        return []

    def in_words(self, study: Study) -> str:
        """Returns what the settings ask for, in sentences for the person who approves the study."""
        return ""
