"""A run that nobody is there to rescue: where a real one would wait for a site's fault to be mended, it fails."""

from collections.abc import Callable
from contextlib import suppress

from wardfed.errors import Code, RunFailed, UserError
from wardfed.learning.plan import Plan
from wardfed_coordinator.authority.registry import Registry
from wardfed_coordinator.display import progress_bar
from wardfed_coordinator.runs.control import Control
from wardfed_coordinator.runs.outputs import Outcome
from wardfed_coordinator.runs.results import run_to_end
from wardfed_coordinator.runs.view import RunView, new_run_name

START_UP_SECONDS = 120
_PASSING = (Code.SITE_LOST, Code.FAILED_CHECK)


def run_unattended(
    control: Control,
    registry: Registry,
    plan: Plan,
    run: str | None = None,
    cause_at: Callable[[str], str | None] = lambda site: None,
    *,
    quiet: bool = False,
) -> Outcome:
    """Runs the plan and returns its outcome. At a refusal that will not pass, it cancels and raises RunFailed.

    `cause_at` returns the cause from a site's log, for cases where the user could not read that log.
    """
    with progress_bar(len(plan.sums), quiet=quiet) as on_progress:

        def follow(view: RunView) -> None:
            on_progress(view.status.progress.position)
            for name, code in view.refusals.items():
                if code not in _PASSING:
                    with suppress(UserError):  # It may have failed by itself.
                        control.cancel(view.run)
                    raise RunFailed(f"The run failed. {name}: {_explained(code, cause_at(name))}")

        return run_to_end(control, registry, plan, run or new_run_name(), follow)


def _explained(code: Code, cause: str | None) -> str:
    return f"it had a local fault ({code.name}): {cause}" if cause else f"{code.explained}."
