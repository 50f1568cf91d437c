import pytest
from publishers import serving

from orchestration.planning.planned_cells import plan_cells
from orchestration.planning.study_files import load_study


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """Every test here has one, so that none can reach a publisher."""
    with serving(tmp_path / "mirror", monkeypatch) as served:
        yield served


@pytest.fixture
def sliced(home):
    def only_slice(name, method="ps-cbm", **dataset):
        study = load_study({"name": "s", "datasets": {name: dataset}, "methods": {method: {}}, "seeds": 1})
        return plan_cells(study, home, name)[0].slice

    return only_slice
