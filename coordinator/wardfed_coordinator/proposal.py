"""Which sites a study is proposed to. Its digest covers their names, so `study plan` and `run start` choose alike."""

from collections.abc import Sequence
from pathlib import Path

from wardfed.errors import UserError
from wardfed.identity.certificates import Role
from wardfed.study.schema import Study
from wardfed_coordinator.authority.registry import CONFIG_FILE, Registry
from wardfed_coordinator.simulation.members import with_stand_ins


def as_proposed(study: Study, registry: Registry, asked: Sequence[str]) -> Study:
    """Returns the study with the `asked` sites as its members, or else its own, or else all of the consortium's."""
    enrolled = _enrolled(registry)
    if len(enrolled) < 2:
        raise UserError("A study needs at least 2 sites. Invite them, and sign their requests.")
    study = _with_sites(study, asked, enrolled)
    if strangers := sorted(set(study.members) - set(enrolled)):
        raise UserError(f"{', '.join(strangers)}: not among the consortium's sites, {', '.join(enrolled)}.")
    return study


def as_planned(study: Study, folder: Path, asked: Sequence[str], count: int | None) -> tuple[Study, bool]:
    """Returns the study as `as_proposed` would, and True. The sites need not have enrolled yet.

    Where their names are not known, or they are not `count` in number, it returns the study with stand-ins, and False.
    """
    if asked and count not in (None, len(asked)):
        raise UserError(f"--sites is {count}, but --site names {len(asked)}. Leave out --sites.")
    enrolled = _enrolled(Registry(folder)) if (folder / CONFIG_FILE).exists() else []
    known = len(asked or study.members or enrolled)
    if asked or (known >= 2 and count in (None, known)):
        return _with_sites(study, asked, enrolled), True
    return with_stand_ins(study, count), False


def _enrolled(registry: Registry) -> list[str]:
    return sorted(member.name for member in registry.members().in_good_standing.values() if member.role == Role.SITE)


def _with_sites(study: Study, asked: Sequence[str], enrolled: list[str]) -> Study:
    """The order in which sites are asked for is kept out of the digest."""
    return study.with_members(sorted(asked) or study.members or enrolled)
