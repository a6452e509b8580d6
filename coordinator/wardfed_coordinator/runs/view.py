"""A run's status as people and scripts read it. All its text comes from the aggregator, and is made printable."""

import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from wardfed.errors import Code, RunFailed
from wardfed_proto.endpoints import remote_text
from wardfed_proto.statuses import round_of, state_of
from wardfed_proto.v1.control_pb2 import RunStatus

_CODES = {int(code): code for code in Code}


def new_run_name() -> str:
    """Returns today's date with a random suffix."""
    return f"{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


@dataclass(frozen=True)
class RunView:
    """The aggregator's status of one run, ready to print."""

    status: RunStatus

    @property
    def run(self) -> str:
        """The run's name."""
        return remote_text(self.status.run)

    @property
    def study(self) -> str:
        """The study's name."""
        return remote_text(self.status.title)

    @property
    def state(self) -> str:
        """The run's state as a word, such as "running"."""
        return state_of(self.status)

    @property
    def reason(self) -> str:
        """The aggregator's explanation of that state. It may be empty."""
        return remote_text(self.status.reason)

    @property
    def rounds(self) -> int:
        """The number of training rounds in the plan."""
        return self.status.attempts_planned - len(self.status.one_offs)

    @property
    def round(self) -> int:
        """The training round that the run has reached."""
        return round_of(self.status)

    @property
    def refusals(self) -> dict[str, Code]:
        """The code of each site that has refused. An unknown code counts as a fault at the site."""
        sites = self.status.sites
        return {name: _CODES.get(sites[name].refusal, Code.SITE_FAULT) for name in sites if sites[name].refusal}

    @property
    def answers(self) -> dict[str, str]:
        """A few words on where each site stands, such as "approved"."""
        refusals = self.refusals
        return {remote_text(name): self._answer(name, refusals.get(name)) for name in sorted(self.status.sites)}

    def check_finished(self) -> None:
        """Raises RunFailed, with the reason, unless the run has finished."""
        if self.status.state != RunStatus.FINISHED:
            raise RunFailed(
                f"The run {'was cancelled' if self.state == 'cancelled' else 'failed'}. {self.reason}".strip()
            )

    def as_json(self) -> dict[str, Any]:
        """Returns the status as the `run` commands print it with `--json`."""
        status, refusals = self.status, self.refusals
        return {
            "run": status.run,
            "study": status.title,
            "state": self.state,
            "reason": status.reason,
            "round": self.round,
            "rounds": self.rounds,
            "attempts_lost": status.progress.attempts_lost,
            "sites": {
                name: {
                    "approved": site.approved,
                    "on_roster": name in status.progress.roster,
                    "has_model": site.has_model,
                    "refusal": refusals[name].name if name in refusals else None,
                }
                for name, site in sorted(status.sites.items())
            },
            "bytes_up": status.bytes_up,
            "bytes_down": status.bytes_down,
            "proposed_at": datetime.fromtimestamp(status.proposed_at, UTC).isoformat(timespec="seconds"),
        }

    def _answer(self, name: str, refusal: Code | None) -> str:
        site = self.status.sites[name]
        if site.has_model:
            return "has the model"
        if refusal:
            return refusal.explained
        if name in self.status.progress.roster:
            return "taking part"
        return "approved" if site.approved else "no answer yet"
