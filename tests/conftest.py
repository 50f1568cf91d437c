import os
import sys
from pathlib import Path

import pytest
import torch

# Set before MLflow or boto3 is imported. Ray is only ever started through the product, which confines it.
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": "", "AWS_EC2_METADATA_DISABLED": "true"}
for inherited in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "CBMLAB_HOME", "CBMLAB_DEVICE", "CBMLAB_CACHE", "AWS_PROFILE"):
    os.environ.pop(inherited, None)
os.environ["PATH"] = os.pathsep.join(
    [str(Path(sys.executable).parent), str(Path(__file__).parents[1] / ".tools/bin"), os.environ["PATH"]]
)
# The tests' tensors are tiny, and threads that wait on each other crawl when a core has other work.
torch.set_num_threads(1)


@pytest.fixture(scope="session")
def reference():
    """The folder of real images, published banks and the authors' outputs."""
    if not os.environ.get("CBMLAB_TEST_DATA"):
        pytest.skip("CBMLAB_TEST_DATA does not point to the reference data")
    return Path(os.environ["CBMLAB_TEST_DATA"])


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return torch.device(request.param)


@pytest.fixture
def home(tmp_path):
    from workloads.storage.home import Home

    return Home(tmp_path / "home")


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    from generated import write_checkpoint

    return write_checkpoint(tmp_path_factory.mktemp("encoders") / "tiny", "vit")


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
