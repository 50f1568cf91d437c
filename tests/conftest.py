import copy
import gc
import importlib.metadata
import os
import sqlite3
import sys
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import pytest
import sqlalchemy
import torch

# Set before MLflow or boto3 is imported. Ray is only ever started through the product, which confines it.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "AWS_EC2_METADATA_DISABLED": "true"}
for inherited in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "CBMLAB_HOME", "CBMLAB_DEVICE", "CBMLAB_CACHE", "AWS_PROFILE"):
    os.environ.pop(inherited, None)
os.environ["CBMLAB_RUNNER"] = "in-process"  # A test of Ray asks for the fixture `on_ray`.
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(Path(__file__).parents[1] / ".tools/bin"), os.environ["PATH"]]
)
# The tests' tensors are tiny, and threads that wait on each other crawl when a core has other work.
torch.set_num_threads(1)
# Every study records its libraries' versions, and each lookup parses the library's whole description.
importlib.metadata.version = cache(importlib.metadata.version)
_LONG_FITS = ("test_methods.py", "test_explanations.py", "test_elastic_net.py", "test_metrics.py")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Files with long tests go first, so that the quick ones even out the processes at the end."""
    long = {item.path for item in items if item.get_closest_marker("slow") or item.path.name == "test_flow.py"}
    items.sort(key=lambda item: item.path not in long)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The libraries make millions of objects as they are imported. The garbage collector is kept from walking them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(50_000)
        gc.enable()


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Files and SQLite stores are not flushed. A flush takes milliseconds, and matters only in a power cut."""

    def unflushed(connection, record):
        if isinstance(connection, sqlite3.Connection):
            connection.execute("pragma synchronous = off")

    sqlalchemy.event.listen(sqlalchemy.Pool, "connect", unflushed)
    with patch("os.fsync", lambda descriptor: None):
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_tokenizers():
    """open_clip reads its vocabulary anew for each tokenizer, which takes far longer than loading a tiny encoder."""
    from open_clip import SimpleTokenizer

    made = {}

    def tokenizer(**settings):
        if repr(settings) not in made:
            made[repr(settings)] = SimpleTokenizer(**settings)
        return copy.copy(made[repr(settings)])

    with patch("open_clip.factory.SimpleTokenizer", tokenizer):
        yield


@pytest.fixture(autouse=True)
def mirror_only_if_asked(request):
    """A quick test's studies write no MLflow and no report, unless it has a decorator from `mirrors`."""
    from mirrors import no_mirror

    with nullcontext() if request.node.get_closest_marker("slow") else no_mirror():
        yield


@pytest.fixture(scope="session")
def reference():
    """The folder of real images, published banks and the authors' outputs."""
    if not os.environ.get("CBMLAB_TEST_DATA"):
        pytest.skip("CBMLAB_TEST_DATA does not point to the reference data")
    return Path(os.environ["CBMLAB_TEST_DATA"])


@pytest.fixture
def gpu():
    """This machine's GPU, or else a pretend one."""
    from pretend_gpu import pretend_gpu

    with nullcontext(torch.device("cuda")) if torch.cuda.is_available() else pretend_gpu() as found:
        yield found


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=[] if torch.cuda.is_available() else pytest.mark.slow)])
def device(request):
    if request.param == "cuda" and request.path.name in _LONG_FITS and not torch.cuda.is_available():
        pytest.skip("there is no GPU, and a pretend one is too slow for whole fits. test_on_a_gpu.py has brief ones")
    return request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("cpu")


@pytest.fixture
def home(tmp_path):
    from workloads.storage.home import Home

    return Home(tmp_path / "home")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from generated import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("encoders") / "tiny", "vit")


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    from generated import write_dataset

    return write_dataset(tmp_path_factory.mktemp("tints"))


@pytest.fixture
def cells(home, dataset):
    """Makes the histories of a study on that dataset, for a test to script their fits."""
    from scripted import histories_of

    return partial(histories_of, home, dataset)


@pytest.fixture(scope="session")
def sound(tmp_path_factory, tiny_encoder, dataset):
    """A small study and its home, run in this process with no fault."""
    import orchestration
    from workloads.storage.home import Home

    methods = {"coat-cbm": {"query_dim": 8, "epochs": 12, "batch_size": 8, "patience": None}, "linear-probe": {}}
    study = {"name": "s", "encoder": tiny_encoder, "datasets": {"d": dataset}, "methods": methods}
    study |= {"trials": 2, "seeds": 1, "resources": {"concurrent_trials": 1, "encode_actors": 1, "encode_cpus": 1}}
    home = Home(tmp_path_factory.mktemp("sound") / "home")
    orchestration.run(study | {"resources": study["resources"] | {"runner": "in-process"}}, home=home.root)
    return study, home


@pytest.fixture
def on_ray(monkeypatch):
    """Studies run on Ray, as they do by default, also in the processes that the test starts."""
    monkeypatch.delenv("CBMLAB_RUNNER")


@pytest.fixture(scope="session")
def moto():
    from servers import moto_server

    with moto_server() as address:
        yield address


@pytest.fixture
def bucket(moto, monkeypatch, tmp_path):
    """An empty one on moto's server, as an address."""
    from servers import new_bucket, s3_variables

    for name, value in (s3_variables(moto) | {"CBMLAB_CACHE": str(tmp_path / "node")}).items():
        monkeypatch.setenv(name, value)
    return new_bucket()
