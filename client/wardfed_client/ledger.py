"""The site's own record of what it has spent. Every entry is on disk before the thing it pays for leaves."""

import sqlite3
from pathlib import Path

from wardfed.errors import Code, Refusal, UserError
from wardfed.privacy.releases import PrivacyStatement, Release
from wardfed_client.config import Budget

FORMAT_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS runs (
    run TEXT PRIMARY KEY, study_digest TEXT NOT NULL, epsilon REAL NOT NULL, delta REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS charges (
    run TEXT NOT NULL REFERENCES runs, attempt INTEGER NOT NULL, release TEXT NOT NULL,
    PRIMARY KEY (run, attempt)
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
# Ten runs at δ = 1e-5 should fit in 1e-4, whatever the last bit of their sum.
_ROUNDING = 1 + 1e-9


class Ledger:
    def __init__(self, path: Path, budget: Budget) -> None:
        self._budget = budget
        try:
            self._database = sqlite3.connect(path, isolation_level="IMMEDIATE")
            self._database.execute("PRAGMA synchronous = EXTRA")
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise UserError(f"The ledger {path} was written by a newer wardfed. Upgrade wardfed.")
            self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise UserError(f"Cannot open the ledger {path}: {error}.") from None

    def reserved(self) -> tuple[float, float]:
        """Total ε and δ. They are added plainly, which holds even if a study depends on earlier results."""
        epsilon, delta = self._database.execute("SELECT total(epsilon), total(delta) FROM runs").fetchone()
        return epsilon, delta

    def reserve(self, run: str, study_digest: bytes, cost: PrivacyStatement) -> None:
        with self._database:
            try:
                self._database.execute(
                    "INSERT INTO runs VALUES (?, ?, ?, ?)", (run, study_digest.hex(), cost.epsilon, cost.delta)
                )
            except sqlite3.IntegrityError:
                raise Refusal(Code.REPEATED_RUN) from None
            epsilon, delta = self.reserved()
            if epsilon > self._budget.epsilon * _ROUNDING or delta > self._budget.delta * _ROUNDING:
                raise Refusal(Code.OVER_BUDGET)

    def charge(self, run: str, attempt: int, release: Release) -> None:
        with self._database:
            self._database.execute("INSERT INTO charges VALUES (?, ?, ?)", (run, attempt, release.model_dump_json()))

    def free_if_uncharged(self, run: str) -> None:
        """The row stays, so that the run's proposal cannot be played again."""
        with self._database:
            self._database.execute(
                "UPDATE runs SET epsilon = 0, delta = 0 WHERE run = ? AND run NOT IN (SELECT run FROM charges)", (run,)
            )
