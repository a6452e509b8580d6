"""The patients of one run: those who were approved, less those who have opted out since."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from wardfed.errors import Code, Refusal, UserError
from wardfed.evaluation.secret import keep_holdout_secret, new_holdout_secret, read_holdout_secret
from wardfed.history import History
from wardfed.learning.checkpoint import Checkpoint
from wardfed.learning.fedavg import NOISY_COUNT
from wardfed.learning.local import LocalData
from wardfed.learning.plan import Plan
from wardfed.learning.private_sum import PrivateSum
from wardfed.learning.recipe import initial_state
from wardfed.learning.state import State, Vector
from wardfed.models.inputs import values_per_example
from wardfed.privacy.workload import ROW_VALUES, seconds_for
from wardfed_client.config import CONFIG_FILE, DataSet
from wardfed_client.folder import SiteFolder
from wardfed_client.ledger import entries
from wardfed_client.ledger.state import Account
from wardfed_client.pacing import Allowance, doubled_to, taking
from wardfed_client.records.data_set import Records, quoting_only_to_file
from wardfed_client.records.encoders import installed_encoder
from wardfed_client.records.opt_outs import OptOutList
from wardfed_client.runs.migrated_run import CohortWithoutIds
from wardfed_client.runs.workspace import Workspace

_LEAST_LOADING_SECONDS, _LEAST_SUMMING_SECONDS = 0.1, 0.02
# These take as long as so many values: to load a patient's ids, to match them, and to parse a byte of the opt-out list.
_PATIENT_VALUES, _MATCHING_VALUES, _LIST_VALUES = 200, 32, 12


class RunPatients:
    """Works out a run's contributions from its patients, in a time that does not depend on them."""

    def __init__(
        self, folder: SiteFolder, account: Account, plan: Plan, workspace: Workspace, device: torch.device
    ) -> None:
        """The first time, it freezes the cohort and makes the run's draws. Later it reads both back."""
        self._folder, self._account, self._plan, self._workspace = folder, account, plan, workspace
        self._applied_list: bytes | None = None
        # Chosen weights could make one patient's numbers subnormal, and so slow. The setting is a thread's own, which
        # the threads of its kernels inherit, and it must not reach the shared state.
        self._worker = ThreadPoolExecutor(1, initializer=torch.set_flush_denormal, initargs=(True,))
        releases = plan.site_releases
        with taking(_LEAST_LOADING_SECONDS) as allowance:
            if not (workspace.has_cohort or account.has_begun):
                self._freeze(allowance)
            self._cohort = workspace.cohort()
            self.local = self._split(device)
            if not workspace.has_draws:
                self._draw(allowance)
            workspace.restore_draws(self.local)
            allowance.seconds += self._seconds_to_load()
            if not account.is_bounded:
                with folder.ledger.held():
                    folder.ledger.append(entries.Bounded(run=account.proposed.run, releases=releases))
            if plan.study.trains:
                self.local.batches.to_device()

    def contribution(self, private_sum: PrivateSum, state: State) -> Vector:
        """Returns the site's vector for one sum, before its noise is added.

        The time that it takes shows nothing of the patients, nor whether the opt-out list has changed.
        """
        opt_outs = self._opt_outs()
        seconds = _LEAST_SUMMING_SECONDS + _seconds_to_parse(opt_outs)
        seconds += seconds_for(_MATCHING_VALUES * self._most_patients())
        seconds += self._worker.submit(private_sum.seconds, state, self.local).result()
        with taking(seconds, is_fixed_work=private_sum.has_fixed_work):
            self._leave_out(opt_outs)
            return self._worker.submit(private_sum.contribute, state, self.local).result()

    def _opt_outs(self) -> OptOutList:
        data_set = self._data_set()
        with quoting_only_to_file(self._folder.path):
            return OptOutList(self._folder.path, data_set)

    def _leave_out(self, opt_outs: OptOutList) -> None:
        if opt_outs.content != self._applied_list:
            with quoting_only_to_file(self._folder.path):
                self.local.leave_out(self._cohort.opted_out(opt_outs.ids()))
            self._applied_list = opt_outs.content

    def _freeze(self, allowance: Allowance) -> None:
        account, study, data_set = self._account, self._plan.study, self._data_set()
        self._folder.work.make()
        self._workspace.begin(Checkpoint(initial_state(study), History()))
        if account.approval and account.approval.cohort:
            self._workspace.link_cohort(self._folder.work.approved_cohort(account.approval.cohort, data_set))
            return
        # Nobody was shown these records, so they are taken as they are now.
        encoder = installed_encoder(self._folder.path, study, data_set)
        with quoting_only_to_file(self._folder.path):
            records = Records(self._folder.path, data_set)
            allowance.seconds += records.seconds_for(study)
            self._workspace.keep_cohort(records.cohort(study, encoder).frozen())

    def _split(self, device: torch.device) -> LocalData:
        study, key = self._plan.study, self._folder.holdout_key(self._account.proposed.run)
        if not key.exists() and self._account.has_begun:  # A new key would put trained patients into the evaluation.
            raise Refusal(Code.RUN_FILES_LOST)
        if not key.exists():
            keep_holdout_secret(key, new_holdout_secret())
        training, held_out = self._cohort.populations(study, read_holdout_secret(key))
        return LocalData(study, training, device, held_out, self._cohort.outside)

    def _draw(self, allowance: Allowance) -> None:
        if self._account.is_bounded:
            raise Refusal(Code.RUN_FILES_LOST)
        allowance.seconds += _seconds_to_parse(opt_outs := self._opt_outs())
        self._leave_out(opt_outs)
        self._plan.prepare(self.local)
        if isinstance(self._cohort, CohortWithoutIds):  # Its count was drawn before the upgrade.
            self.local.draws[NOISY_COUNT] = np.array([self._cohort.noisy_count])
        self._workspace.keep_draws(self.local)

    def _seconds_to_load(self) -> float:
        rows = sum(workload.rows for workload in self.local.workloads.values())
        values = rows * (values_per_example(self._plan.study) + ROW_VALUES)
        return seconds_for(values + _PATIENT_VALUES * self._most_patients())

    def _most_patients(self) -> int:
        return sum(sum(workload.patients) for workload in self.local.workloads.values())

    def _data_set(self) -> DataSet:
        name = self._account.data_set
        if name is None or not (data_set := self._folder.config().data_sets.get(name)):
            raise UserError(f"{CONFIG_FILE} no longer names the data set {name}. Restore it, or withdraw the study.")
        return data_set


def _seconds_to_parse(opt_outs: OptOutList) -> float:
    return seconds_for(round(_LIST_VALUES * doubled_to(len(opt_outs.content), 2**12)))
