"""Sources and homes on S3, against moto's server."""

import io
import itertools
import json
import os
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest
import torch
import urllib3
from generated import write_images
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from servers import SECRET, faulty, free_port, in_thread, upload

from cbm.errors import Busy, Damaged, InputError, Unavailable
from orchestration.planning.missing_features import WantedFeatures, missing_jobs
from orchestration.runtime.runner import Runner
from orchestration.runtime.worker_errors import error_from_json, error_to_json
from search_spaces.study_file.sections import Resources
from workloads.datasets.manifests import find_manifest, pack
from workloads.datasets.sampling import Sampling
from workloads.datasets.shards import Sample, read_shard, write_shard
from workloads.encoders.encoder import register
from workloads.encoders.info import EncoderRef, loadable_name
from workloads.features.encoding import EncodingWorker
from workloads.features.stored_rows import StoredRows
from workloads.sources.image_folders import list_images
from workloads.storage import open_folder, s3, s3_client, s3_lease, store_folder
from workloads.storage.home import Home
from workloads.storage.places import place, source
from workloads.storage.s3_client import keep_boto_local


def test_a_listing_goes_past_a_thousand_keys(bucket):
    names = [f"{'ab'[number % 2]}/{number:04d} é+%.png" for number in range(1040)]
    for name in names[4:]:  # Straight into the server, which saves a thousand requests.
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(place(bucket).bucket, f"images/{name}", b"x")
    for name in names[:4]:
        (place(bucket) / "images" / name).write_bytes(b"x")
    s3.S3Path(place(bucket).bucket, "images/a/").write_bytes(b"")  # As AWS's console marks a folder.
    (place(bucket) / "images-old/c/0.png").write_bytes(b"x")
    assert list_images(source(f"{bucket}/images/")).paths == sorted(names)
    home = Home.locate(bucket)
    assert (home.names("images"), len(home.files("images/a"))) == (["images/a", "images/b"], 520)


def test_a_large_file_goes_up_in_parts_and_an_interrupted_one_never_appears(bucket, monkeypatch):
    monkeypatch.setattr(s3, "_PART_BYTES", 5 * 2**20)
    home, tensor = Home.locate(f"{bucket}/home"), torch.randn(3_000_000)
    home.write_tensors("a.safetensors", {"x": tensor})
    assert home.path("a.safetensors").state().stamp.endswith('-3"')
    assert torch.equal(home.read_tensors("a.safetensors")[0]["x"], tensor)
    with pytest.raises(KeyboardInterrupt), home.at("b").writing() as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert not home.exists("b")


def test_throttling_and_dropped_connections_change_nothing(bucket, moto, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    faults, seen = itertools.cycle([503, "mute", "cut", None]), []

    def fault(method, path):
        wrong = next(faults)
        seen.append(wrong)
        return 500 if wrong == "cut" and method != "GET" else wrong

    with faulty(moto, fault) as address:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        home = Home.locate(bucket)
        home.write("a/b.json", Sampling(seed=7))
        assert home.read_all(home.names("a"), Sampling) == [Sampling(seed=7)]
        with home.path("a/b.json").open() as file:
            assert file.read() == home.path("a/b.json").read_bytes()
    assert seen.count("cut") >= 5


def test_a_body_is_read_again_after_a_failure_of_tls(bucket, monkeypatch):
    (place(bucket) / "a").write_bytes(b"whole")
    read, faults = urllib3.HTTPResponse.read, [urllib3.exceptions.SSLError("bad record mac")]

    def failing(response, *given, **options):
        if faults:
            raise faults.pop()
        return read(response, *given, **options)

    monkeypatch.setattr(urllib3.HTTPResponse, "read", failing)
    assert ((place(bucket) / "a").read_bytes(), faults) == (b"whole", [])


def test_an_outage_in_the_middle_of_a_shard_reaches_the_driver_as_it_is(bucket, moto, monkeypatch):
    home, down = Home.locate(bucket), []
    shard, _ = write_shard(home, [Sample(f"a/{number}.png", bytes(2**21)) for number in range(5)])
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with faulty(moto, lambda method, path: 503 if down else None) as address, pytest.raises(Unavailable) as raised:
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        for key, _ in read_shard(home, shard):
            down.append(key)
    received = error_from_json(error_to_json(raised.value), "Encoding")
    assert down and isinstance(received, Unavailable)
    assert str(received).startswith("S3 does not serve") and str(received).endswith("once it does.")


@pytest.mark.parametrize("fault", ["throttled", "slow"])
def test_an_instance_asks_again_for_its_credentials(bucket, monkeypatch, fault):
    keys = {"AccessKeyId": "role", "SecretAccessKey": SECRET, "Token": "t", "Expiration": "2999-01-01T00:00:00Z"}
    faults = [fault] * (4 if fault == "throttled" else 1)

    class Metadata(BaseHTTPRequestHandler):
        def answer(self, status, text=""):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_PUT(self):
            if not faults:
                self.answer(200, "token")
            elif faults.pop() == "slow":
                time.sleep(1.5)
            else:
                self.answer(429)

        def do_GET(self):
            allowed = self.headers["x-aws-ec2-metadata-token"] == "token"
            self.answer(200 if allowed else 401, json.dumps(keys) if self.path.endswith("/role") else "role")

    with in_thread(Metadata) as address, monkeypatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", address)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        patch.delenv("AWS_ACCESS_KEY_ID")
        patch.delenv("AWS_SECRET_ACCESS_KEY")
        patch.setitem(s3_client._METADATA, "metadata_service_timeout", 1)
        assert not place(bucket).is_dir()
    assert not faults


def test_the_users_own_patience_with_the_metadata_service_stands(bucket, monkeypatch):
    monkeypatch.setenv("AWS_METADATA_SERVICE_NUM_ATTEMPTS", "9")
    core = s3_client._session()._session
    assert [core.get_config_variable(name) for name in s3_client._METADATA] == [5, 9]


def test_what_is_wrong_with_a_bucket_is_named_and_no_secret_is(bucket, moto, monkeypatch):
    with pytest.raises(InputError, match="there is no bucket 'elsewhere'"):
        Home.locate("s3://elsewhere/home")
    with pytest.raises(InputError, match="must not hold credentials") as refused:
        Home.locate(f"s3://key:{SECRET}/x@bucket/home")
    assert SECRET not in str(refused.value)
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    with faulty(moto, lambda method, path: 403) as address, pytest.raises(InputError, match="Check the credentials"):
        monkeypatch.setenv("AWS_ENDPOINT_URL", address)
        Home.locate(bucket)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="S3 does not answer"):
        Home.locate(bucket)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(InputError, match="NoCredentialsError"):
        Home.locate(bucket)


@pytest.mark.parametrize("cache_gb", ["0", "1"])
def test_features_are_the_same_on_s3_as_in_a_folder(bucket, home, tmp_path, tiny_encoder, monkeypatch, cache_gb):
    monkeypatch.setenv("CBMLAB_CACHE_GB", cache_gb)
    images, found = write_images(tmp_path / "images", {"train": 4, "val": 2}), []
    rows, remote = np.random.RandomState(0).randint(0, 24, 30), Home.locate(f"{bucket}/home")
    for kept, given in ((home, images), (remote, source(upload(images, f"{bucket}/images")))):
        manifest, info = pack(kept, list_images(given)), register(kept, tiny_encoder)
        assert find_manifest(kept, list_images(given)).shards == manifest.shards
        worker = EncodingWorker(kept, EncoderRef(name=tiny_encoder, info=info), "cpu", 8, 1)
        for job in missing_jobs(kept, WantedFeatures({("d", "tokens"): np.ones(24, bool)}), info, {"d": manifest}):
            worker.run(job)
        found.append((manifest.shards, StoredRows(kept, info, "tokens", manifest, rows)[torch.arange(30)]))
    assert found[0][0] == found[1][0]
    assert torch.equal(found[0][1], found[1][1])
    file = remote.path(remote.names(f"features/{info.id}/tokens")[0])
    file.write_bytes(file.read_bytes()[:-1000] + bytes(1000))
    with pytest.raises(Damaged, match=file.name):
        StoredRows(remote, info, "tokens", manifest, np.arange(24))[torch.arange(24)]


def test_an_encoders_folder_reaches_a_node_that_lacks_it(bucket, tiny_encoder):
    home = Home.locate(bucket)
    encoder = EncoderRef(name=tiny_encoder, info=register(home, tiny_encoder))
    Runner(home, Resources()).share(encoder)
    elsewhere = encoder.model_copy(update={"name": "local-dir:/nowhere"})
    weights = (
        place(loadable_name(home, elsewhere.name, encoder.info.fingerprint).removeprefix("local-dir:"))
        / "open_clip_model.safetensors"
    )
    weights.write_bytes(b"damaged")
    EncodingWorker(home, elsewhere, "cpu", 8, 1)
    assert weights.stat().st_size > 1000


def test_a_stored_folder_is_unpacked_whole_and_only_into_its_copy(bucket, tmp_path, monkeypatch):
    def fill(folder):
        (folder / "inner").mkdir()
        (folder / "inner/é.bin").write_bytes(bytes(5000))

    monkeypatch.delattr(tarfile.TarFile, "extractall")  # Its safe form needs Python 3.11.4.
    home = Home.locate(bucket)
    store_folder(home, "encoders/x", fill)
    stored = home.path("encoders/x.tar").read_bytes()
    with tarfile.open(fileobj=(longer := io.BytesIO(stored)), mode="a") as tar:
        for name in ("../outside", str(tmp_path / "outside")):
            tar.addfile(tarfile.TarInfo(name))
    home.path("encoders/x.tar").write_bytes(longer.getvalue())
    assert (open_folder(home, "encoders/x") / "inner/é.bin").read_bytes() == bytes(5000)
    assert not list(tmp_path.rglob("outside"))
    home.path("encoders/x.tar").write_bytes(stored[: stored.index(bytes(5000)) + 2000])
    with pytest.raises(Damaged, match=r"x\.tar"):
        open_folder(home, "encoders/x")


def test_a_lease_has_one_holder_and_outlives_none(bucket, monkeypatch):
    monkeypatch.setattr(s3_lease, "_BEAT_SECONDS", 0.1)
    home, inside, most = Home.locate(bucket), [], []
    with home.at(".lock").lock(), pytest.raises(Busy, match="taken"), home.at(".lock").lock("taken"):
        pass

    def work():
        with home.at(".lock").lock():
            inside.append(1)
            time.sleep(0.1)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
        time.sleep(0.03)
    for thread in threads:
        thread.join()
    assert most == [1] * 4

    monkeypatch.setattr(s3_lease, "_LEASE_SECONDS", 1)
    home.path(".lock").write_bytes(b"a killed run's")
    with home.at(".lock").lock("taken") as check:
        check()
        with pytest.raises(Unavailable, match="another run took"):
            for _ in range(300):
                home.path(".lock").write_bytes(b"a later run's")
                time.sleep(0.05)
                check()
    assert home.path(".lock").read_bytes() == b"a later run's"


def test_only_an_ec2_instance_asks_for_its_metadata(monkeypatch):
    for vendor, expected in (("Amazon EC2\n", None), ("Dell Inc.\n", "true")):
        with monkeypatch.context() as patch:
            patch.setattr(os, "environ", {})
            patch.setattr("pathlib.Path.read_text", lambda path, vendor=vendor: vendor)
            keep_boto_local()
            assert os.environ.get("AWS_EC2_METADATA_DISABLED") == expected
