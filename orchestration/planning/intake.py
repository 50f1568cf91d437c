"""Drafting a study's datasets in the order that shows mistakes soonest: the large downloads come last."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestration.planning.dataset_locations import check_sources, locate_dataset
from orchestration.planning.estimates import Forecast, forecast
from orchestration.planning.planned_cells import Draft, detector_of, draft_cells
from search_spaces.study import Study
from workloads.catalog.published import class_names
from workloads.storage.home import Home


@dataclass(frozen=True)
class Intake:
    study: Study
    drafts: list[Draft]
    """Of the datasets that are at hand."""
    awaited: dict[str, Forecast]
    """The rest, for which something must be downloaded or unpacked."""

    def with_local(self, home: Home) -> "Intake":
        """Fetch the small published files, and draft each dataset whose images need no download."""
        for awaited in self.awaited.values():
            awaited.location.fetch_files(home)
            if awaited.download and (published := awaited.location.published_split):
                awaited.location.read_bank(home, class_names(home, published))
        return self._with(home, [name for name, awaited in self.awaited.items() if not awaited.download])

    def with_all(self, home: Home) -> "Intake":
        return self._with(home, list(self.awaited))

    def redrafted(self, home: Home) -> "Intake":
        """With the banks that have been generated since."""
        names = list(dict.fromkeys(draft.slice.dataset for draft in self.drafts if draft.slice.open_requests))
        kept = [draft for draft in self.drafts if draft.slice.dataset not in names]
        return Intake(self.study, kept, self.awaited)._with(home, names)

    def _with(self, home: Home, names: Sequence[str]) -> "Intake":
        order = list(self.study.datasets)
        drafts = sorted(self.drafts + _drafts(self.study, home, names), key=lambda d: order.index(d.slice.dataset))
        return Intake(self.study, drafts, {name: rest for name, rest in self.awaited.items() if name not in names})


def survey(study: Study, home: Home) -> Intake:
    """Check all that can be checked with no download."""
    check_sources(study)
    awaited = {}
    for name in study.datasets:
        location = locate_dataset(study, name)
        for row in study.rows(name):
            detector_of(study, name, row)
        if not location.is_ready(home):
            awaited[name] = forecast(study, home, location)
    return Intake(study, _drafts(study, home, [name for name in study.datasets if name not in awaited]), awaited)


def _drafts(study: Study, home: Home, names: Sequence[str]) -> list[Draft]:
    return draft_cells(study.model_copy(update={"datasets": {name: study.datasets[name] for name in names}}), home)
