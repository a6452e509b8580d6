"""A finished model beside the site's own patients, for work of which nothing leaves."""

import sys
from pathlib import Path

from wardfed.errors import Refusal, UserError
from wardfed.evaluation.holdout import split
from wardfed.evaluation.secret import read_holdout_secret
from wardfed.models.inputs import Examples
from wardfed.results.model import TrainedModel
from wardfed_client.config import chosen_data_set
from wardfed_client.folder import SiteFolder
from wardfed_client.policy import check_network
from wardfed_client.records.data_set import Records
from wardfed_client.records.encoders import install_encoder, installed_encoder


class LocalModel:
    """A finished model, the data set to use it on, and the run that held patients out of that, if it is known."""

    def __init__(self, site: SiteFolder, wanted: str, data_set: str | None) -> None:
        """`wanted` is a run's name, or a model folder."""
        folder = (site.models / wanted if (site.models / wanted).is_dir() else Path(wanted)).resolve()
        self.model = TrainedModel.load(folder)
        try:
            check_network(self.model.study, site.config().policy)
        except Refusal as refusal:
            raise UserError(f"This site cannot use the model: {refusal}.") from None
        run = folder.name.partition(".")[0]  # A fine-tuned model's folder is named for its run too.
        is_own = folder.parent in (site.models, site.tuned)
        account = site.ledger.read().accounts.get(run) if is_own else None
        trained_on = account.data_set if account else None
        self._site, self._data_set = site, chosen_data_set(site.config().data_sets, data_set or trained_on)
        # The run whose held-out patients among these are known, if there is one.
        self.run = run if is_own and trained_on in (None, self._data_set) and site.holdout_key(run).exists() else None

    def populations(self, encoder: str | None) -> tuple[Examples, Examples]:
        """Returns the patients who may be trained on, and those whom the run held out here, if that is known."""
        site, study, source = self._site, self.model.study, self._site.config().data_sets[self._data_set]
        install_encoder(site.path, study, source, encoder)
        cohort = Records(site.path, source).cohort(study, installed_encoder(site.path, study, source))
        if self.run is None:
            return cohort.examples, cohort.examples.take(cohort.examples.starts()[:0])
        if cohort.findings.ids_are_row_numbers:
            print("Note: the table has no ids, so who was held out is known only if no row has moved.", file=sys.stderr)
        return split(cohort.examples, study, read_holdout_secret(site.holdout_key(self.run)))


def held_out_split(
    folder: Path, wanted: str, data_set: str | None, encoder: str | None
) -> tuple[TrainedModel, Examples, Examples]:
    """Returns the `wanted` model, with the site's training and held-out examples. It raises if none is held out."""
    local = LocalModel(SiteFolder(folder), wanted, data_set)
    if not local.model.study.evaluates:
        raise UserError(f"{local.model.study.name} held no patient out, so any figure here would flatter its model.")
    if local.run is None:
        raise UserError(
            f"Nothing says who was held out from {wanted}: it is not a run on this data set, or its key in holdout/ "
            "is gone. Restore the key, or judge the model on other records with `wardfed evaluate --data`."
        )
    training, held_out = local.populations(encoder)
    if not len(held_out):
        raise UserError("None of this site's patients is among those held out: the cohort is too small.")
    return local.model, training, held_out
