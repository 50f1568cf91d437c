"""The maps of fitted models, on generated images."""

import pytest

from orchestration.planning.study_files import load_study
from orchestration.report.gallery import Thumbnails
from orchestration.report.sections import sections
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from orchestration.stages.flow import run_study

COAT = {"method": "coat-cbm", "query_dim": 8, "epochs": 3, "batch_size": 8}


@pytest.fixture
def ablations(home, dataset, tiny_encoder):
    def drawn(other):
        keys = {"encoder": tiny_encoder, "datasets": {"d": dataset}, "trials": 1, "seeds": 1}
        rows = run_study(load_study({"name": "s", "methods": {"a": COAT, "b": COAT | other}, **keys}), home)
        [section] = sections(read_histories(home, stored_study(home, "s")), rows, Thumbnails())
        return [chart for chart in section.charts if "CCO" in chart.title]

    return drawn


@pytest.mark.parametrize("without", [{"concept_loss": "none"}, {"cco_weight": 0}])
def test_rows_with_and_without_cco_are_drawn_on_one_scale(ablations, without):
    [chart] = ablations(without)
    assert "with CCO is a, and the row without is b." in chart.caption
    panels = {figure.axes[0].get_title(): figure.axes[0].images[0] for figure in chart.figures}
    for table in ("Mean score on test", "Classifier weights"):
        one, other = panels[f"{table}, with CCO"], panels[f"{table}, without CCO"]
        assert one.get_clim() == other.get_clim()
        for row, image in (("a", one), ("b", other)):
            exported = [cell[table] for cell in chart.table() if cell["row"] == row]
            assert exported == image.get_array().T.flatten().tolist()
        assert (one.get_array() != other.get_array()).any()


@pytest.mark.parametrize("other", [{"concept_loss": "bce"}, {"concept_loss": "none", "module": "adapter"}])
def test_rows_that_differ_in_more_than_cco_are_not_drawn_as_its_ablation(ablations, other):
    assert ablations(other) == []
