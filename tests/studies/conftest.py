from functools import partial

import pytest
from generated import write_dataset
from scripted import histories_of


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("tints"))


@pytest.fixture
def cells(home, dataset):
    return partial(histories_of, home, dataset)
