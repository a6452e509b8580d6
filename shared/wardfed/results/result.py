"""What a run ends in, and its folder: `weights.safetensors`, and `model.json` with the study."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic_core import to_json

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.files import read_limited, replace_file, writing_to
from wardfed.limits import MOST_MESSAGE_BYTES, MOST_SETTINGS_BYTES
from wardfed.privacy.releases import PrivacyStatement
from wardfed.settings import Settings
from wardfed.strict_json import parse_json
from wardfed.study.schema import Study

FORMAT_VERSION: Literal[2] = 2
NOT_PRIVATE = "Trained without privacy: not covered by ε. Treat the model as patient data."


class _Description(Settings):
    """What `model.json` has in every format."""

    format_version: int
    checksum: str
    covered_by_epsilon: bool
    privacy: PrivacyStatement | None
    study: dict[str, Any]


class _Format1(_Description):
    def study_bytes(self) -> bytes:
        """The file has the signed bytes with indentation added. No schema is involved in taking it out."""
        return to_json(self.study)


class _Format2(_Description):
    wardfed_version: str
    signed_study: str  # `study` is the same, laid out for people and other programs.

    def study_bytes(self) -> bytes:
        return self.signed_study.encode()


@dataclass(frozen=True)
class Result:
    """What the sites sign at the end of a run: a `TrainedModel`, or the totals of an analysis."""

    study: Study
    privacy: PrivacyStatement | None  # None after a run without privacy.
    arrays: bytes  # In the safetensors format.

    @property
    def digest(self) -> bytes:
        """The hash that the sites sign. It covers the study and the arrays."""
        return digest_of("model", self.study.digest, self.arrays)

    def save(self, folder: Path) -> None:
        """Writes `weights.safetensors` and `model.json` into the folder."""
        signed_study = self.study.to_bytes().decode()
        readable_study = json.loads(signed_study)
        description = _Format2(
            format_version=FORMAT_VERSION,
            checksum=_checksum(self.arrays, readable_study, signed_study),
            covered_by_epsilon=self.privacy is not None,
            privacy=self.privacy,
            study=readable_study,
            wardfed_version=version("wardfed"),
            signed_study=signed_study,
        )
        with writing_to(folder / "model.json"):
            replace_file(folder / "weights.safetensors", self.arrays, 0o666)
            replace_file(folder / "model.json", description.model_dump_json(indent=2).encode() + b"\n", 0o666)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Reads a folder that `save` wrote, in this or an earlier release."""
        path = folder / "model.json"
        if not path.is_file():
            raise UserError(f"{folder} is not a model folder: it has no model.json. Give RUN/model.")
        description = _read_description(path)
        weights = read_limited(folder / "weights.safetensors", MOST_MESSAGE_BYTES)
        signed = [description.signed_study] if isinstance(description, _Format2) else []
        if _checksum(weights, description.study, *signed) != description.checksum:
            raise UserError(f"The model in {folder} is damaged or was edited. Copy the folder again.")
        return cls(Study.from_bytes(description.study_bytes(), f"The study in {path}"), description.privacy, weights)


def _read_description(path: Path) -> _Format1 | _Format2:
    try:
        table = parse_json(read_limited(path, 8 * MOST_SETTINGS_BYTES))
        format_version = table["format_version"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Copy the model folder again.") from None
    if format_version not in (1, FORMAT_VERSION):
        raise UserError(
            f"{path} has format version {format_version!r}, and this wardfed reads versions up to {FORMAT_VERSION}. "
            "Upgrade wardfed."
        )
    return (_Format1 if format_version == 1 else _Format2).checked(table, str(path))


def _checksum(weights: bytes, study: object, *signed_study: str) -> str:
    """Hashes the weights and the study as stored, so that it still holds when later versions add keys."""
    return digest_of(weights, json.dumps(study), *signed_study).hex()
