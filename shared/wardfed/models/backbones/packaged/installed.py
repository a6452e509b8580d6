"""The networks that installed packages offer. Listing them and taking their digests runs none of their code."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import invalidate_caches
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wardfed.digests import digest_of
from wardfed.errors import UserError
from wardfed.study.model import Pin

GROUP = "wardfed.backbones"

# Python imports a package once, so its files may no longer be the code that is running. Those are known by this digest.
_imported: dict[str, bytes] = {}
_classes: dict[Pin, Any] = {}


@dataclass(frozen=True)
class InstalledNetwork:
    """One entry point of an installed package."""

    entry: EntryPoint

    @property
    def origin(self) -> str:
        """The package's name and version."""
        return f"{self.entry.dist.name} {self.entry.dist.version}" if self.entry.dist else ""

    @property
    def pin(self) -> Pin:
        """Its name, and a digest that covers the entry point and every file of its top-level package."""
        return Pin(self.entry.name, digest_of("network", self.entry.name, self.entry.value, self._files_digest).hex())

    def load(self) -> Any:
        """Imports the package, and returns the network's class."""
        if _imported.setdefault(self._top_level, self._files_digest) != self._files_digest:
            raise UserError(f"{self.origin} has changed since this program imported it. Start the program again.")
        try:
            return self.entry.load()
        except Exception as error:
            raise UserError(f"The network {self.entry.name} cannot be imported: {error!r}") from error

    @property
    def _top_level(self) -> str:
        return self.entry.module.partition(".")[0]

    @cached_property
    def _files_digest(self) -> bytes:
        parts: list[str | bytes] = []
        try:
            for name, path in sorted(self._files()):
                with path.open("rb") as file:
                    parts += [name, hashlib.file_digest(file, "sha256").digest()]
        except OSError as error:
            raise UserError(f"The files of {self.origin} cannot be read: {error}. Install it again.") from None
        return digest_of(*parts)

    def _files(self) -> Iterator[tuple[str, Path]]:
        """They are found as `import` would find them, so that nothing can stand in for them on the path."""
        spec = find_spec(self._top_level)
        if spec is None:
            raise FileNotFoundError(f"there is no module {self._top_level}")
        if spec.submodule_search_locations is None:
            yield self._top_level, Path(spec.origin or "")
        for folder in map(Path, spec.submodule_search_locations or ()):
            for parent, folders, names in os.walk(folder, followlinks=True):
                folders[:] = set(folders) - {"__pycache__"}
                yield from ((Path(parent, name).relative_to(folder).as_posix(), Path(parent, name)) for name in names)


def installed_networks(name: str | None = None) -> list[InstalledNetwork]:
    """Returns the networks that are installed now: all, or those of one name."""
    invalidate_caches()
    return [InstalledNetwork(entry) for entry in entry_points(group=GROUP) if name in (None, entry.name)]


def digest_of_installed(name: str) -> str:
    """Returns the digest of the one installed network of this name."""
    found = installed_networks(name=name)
    if len(found) != 1:
        cause = "Several packages offer a network" if found else "No installed package offers a network"
        raise UserError(f"{cause} named {name!r}. See: wardfed study networks")
    return found[0].pin.digest


def network_class(pin: Pin) -> Any:
    """Returns the pinned network's class. Nothing is imported unless its files have the pinned digest."""
    if pin not in _classes:
        _classes[pin] = pinned_network(pin).load()
    return _classes[pin]


def pinned_network(pin: Pin) -> InstalledNetwork:
    """Returns the installed network that has this name and digest, or raises UserError."""
    found = installed_networks(name=pin.name)
    if network := next((one for one in found if one.pin == pin), None):
        return network
    state = f"{found[0].origin} has other files" if found else "it is not installed"
    raise UserError(
        f"The study needs the network {pin.name} with the digest {pin.digest}, but {state}. "
        "Install the version that the study was written for."
    )
