"""Real clusters in a private network, whose machines share no folder."""

import json
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import yaml
from generated import write_dataset
from machines import machines, private_network
from mlflow import MlflowClient
from servers import (
    SECRET,
    listens,
    mlflow_server,
    new_bucket,
    postgres_server,
    program,
    running,
    s3_variables,
    seaweed_server,
    upload,
    wait_until,
)

from orchestration.results.leaderboard import leaderboard
from orchestration.search.cells import stored_study
from orchestration.search.history import read_histories
from workloads.storage.home import Home

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[3]
SMALL = ["--object-store-memory=100000000", "--disable-usage-stats"]
OTHER_PORTS = ["--dashboard-agent-listen-port=0", "--min-worker-port=20000", "--max-worker-port=21000"]
SUBMIT = ["ray", "job", "submit", "--address=http://127.0.0.1:8265", "--working-dir=project", "--"]


@pytest.fixture
def boot(on_ray):
    with private_network(), machines() as boot:
        yield lambda name, **variables: boot(name, RAY_USAGE_STATS_ENABLED="0", **variables)


def start_head(machine, *options, config=None):
    # With this file Ray asks no cloud's metadata service where it is.
    (machine.disk / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config or {}))
    machine.run("ray", "start", "--head", f"--node-ip-address={machine.address}", *SMALL, *options)


def write_project(machine, study):
    (machine.disk / "project").mkdir()
    (machine.disk / "project/study.yaml").write_text(json.dumps({"name": "s"} | study))


def test_a_job_runs_on_nodes_that_come_and_go_with_s3_and_mlflow_on_postgres(boot, tmp_path, tiny_encoder, monkeypatch):
    with ExitStack() as servers:
        for name, value in s3_variables(servers.enter_context(seaweed_server(tmp_path / "weed"))).items():
            monkeypatch.setenv(name, value)
        tracking = servers.enter_context(mlflow_server(servers.enter_context(postgres_server()), tmp_path))
        bucket = new_bucket()
        write_dataset(tmp_path / "data", {"train": 30, "val": 15, "test": 15})
        upload(tmp_path / "data", f"{bucket}/data")
        home, settings = Home.locate(f"{bucket}/home"), {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64}
        head = boot("head", **settings, CBMLAB_HOME=str(home.root), MLFLOW_TRACKING_URI=tracking)
        shutil.copytree(tiny_encoder.removeprefix("local-dir:"), head.disk / "weights")
        dataset = {"source": f"{bucket}/data/images", "concepts": f"{bucket}/data/bank.json"}
        methods = {
            "coat-cbm": {"query_dim": 8, "epochs": 150, "batch_size": 8, "head_learning_rate": 0.05, "patience": None}
        }
        study = {"encoder": f"local-dir:{head.home}/weights", "datasets": {"d": dataset}, "methods": methods}
        study |= {"trials": 14, "seeds": 2, "objective": ["accuracy", "concepts"]}
        write_project(head, study)
        start_head(head, "--num-cpus=1")
        second = boot("second", **settings)
        joining = ["ray", "start", f"--address={head.address}:6379", f"--node-ip-address={second.address}", *SMALL]
        joining += ["--num-cpus=1", *OTHER_PORTS]

        log = servers.enter_context((tmp_path / "log").open("w"))
        job = psutil.Popen(
            head.command(*SUBMIT, "cbmlab", "run", "study.yaml"), env=head.variables, stdout=log, stderr=log
        )

        def until(condition):
            wait_until(lambda: job.poll() is not None or condition(), 400, (tmp_path / "log").read_text, pause=1)
            assert job.poll() is None, (tmp_path / "log").read_text()

        def nodes():
            return {json.loads(home.path(name).read_bytes())["node"] for name in home.names("trials")}

        until(lambda: any(home.names(folder) for folder in home.names("features")))
        second.run(*joining)
        until(lambda: "second" in nodes())
        second.power_off()
        assert job.wait(600) == 0, (tmp_path / "log").read_text()

        assert nodes() == {"head", "second"}
        (history,) = read_histories(home, stored_study(home, "s"))
        (row,) = leaderboard([history])
        assert [trial.number for trial in history.trials] == list(range(1, 15))
        assert (row["status"], len(row["runs"]), row["model"].startswith(f"{bucket}/home/models/")) == (
            "complete",
            2,
            True,
        )
        assert row["accuracy"] > 0.6
        client = MlflowClient(tracking)
        runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
        assert [run.info.status for run in runs] == ["FINISHED"] * 18
        kept = [home.path(name).read_bytes().decode() for name in home.names("trials")]
        assert SECRET not in str([run.data.tags for run in runs]) + str(kept) + (tmp_path / "log").read_text()
        (unpacked,) = head.disk.glob("tmp/ray/session_2*/runtime_resources/working_dir_files")
        assert {path.name for path in unpacked.rglob("*/*") if path.is_file()} <= {"study.yaml"}

        head.power_off()
        laptop = boot("third", CBMLAB_HOME=str(home.root))
        with running(laptop.command("cbmlab", "ui"), lambda: listens(5000), env=laptop.variables):
            rebuilt = MlflowClient("http://127.0.0.1:5000")
            again = rebuilt.search_runs([rebuilt.get_experiment_by_name("s").experiment_id])
        assert {r.data.tags["cbmlab.id"]: r.data.metrics for r in again} == {
            r.data.tags["cbmlab.id"]: r.data.metrics for r in runs
        }


def test_plug_ins_run_on_a_worker_that_cannot_see_their_folder(boot, tmp_path, tiny_encoder, monkeypatch):
    with seaweed_server(tmp_path / "weed") as s3:
        for name, value in s3_variables(s3).items():
            monkeypatch.setenv(name, value)
        home = Home.locate(f"{new_bucket()}/home")
        head, worker = boot("head", RAY_AUTH_MODE="disabled"), boot("second", RAY_AUTH_MODE="disabled")
        # Outside the job's working folder, which Ray would copy to the worker.
        shutil.copytree(ROOT / "examples", head.disk / "example")
        write_project(head, {})
        write_dataset(head.disk / "example")
        start_head(head, "--num-cpus=0")
        joining = ["ray", "start", f"--address={head.address}:6379", f"--node-ip-address={worker.address}"]
        worker.run(*joining, "--num-cpus=1", *SMALL, *OTHER_PORTS)
        worker.run("test", "-e", f"{head.home}/example", check=False)
        smaller = [f"encoder={tiny_encoder}", "datasets={d: {source: example/images, concepts: example/bank.json}}"]
        smaller = [value.replace("example/", f"{head.home}/example/") for value in (*smaller, "trials=2")]
        study = [f"{head.home}/example/study.yaml", f"--home={home.root}", *(f"--set={value}" for value in smaller)]
        head.run(*SUBMIT, "cbmlab", "run", *study)

        rows = {row["row"]: row for row in leaderboard(read_histories(home, stored_study(home, "example")))}
        assert {json.loads(home.path(name).read_bytes())["node"] for name in home.names("trials")} == {"second"}
        assert 0.6 < rows["mine"]["accuracy"] <= rows["mine"]["top_two"]
        assert len(rows["mine"]["comparisons"]) == 1


def test_ray_up_starts_the_machines_of_the_example_and_a_job_runs_there(boot, tmp_path, tiny_encoder):
    head, laptop, worker = boot("head"), boot("second"), boot("third")
    keygen = [program("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f"]
    subprocess.run([*keygen, laptop.disk / "key"], check=True)
    Path("/var/empty").mkdir(exist_ok=True)  # sshd insists on it.
    for machine in (head, worker):
        subprocess.run([*keygen, machine.disk / "host-key"], check=True)
        shutil.copy(laptop.disk / "key.pub", machine.disk / "allowed")
        (machine.disk / "sshd").write_text(
            f"ListenAddress {machine.address}\nHostKey {machine.home}/host-key\n"
            f"AuthorizedKeysFile {machine.home}/allowed\n"
            f"StrictModes no\nPasswordAuthentication no\nPidFile none\n"
            f"SetEnv PATH={Path(program('rsync')).parent}:/usr/bin:/bin TMPDIR={machine.home}/tmp\n"
        )
        (machine.disk / ".bashrc").write_text(f"export PATH={Path(program('rsync')).parent}:$PATH\n")
        machine.run(program("sshd"), "-f", machine.home / "sshd")

    config = yaml.safe_load((ROOT / "cluster/own-machines.yaml").read_text())
    config["provider"] |= {"head_ip": head.address, "worker_ips": [worker.address]}
    config["auth"] = {"ssh_user": "root", "ssh_private_key": f"{laptop.home}/key"}
    config["initialization_commands"] = [
        config["initialization_commands"][0].replace("s3://YOUR-BUCKET", str(head.home))
    ]
    # The network has no package index, and a test must not stop other people's Ray.
    config["setup_commands"][0] = f"ln -sfn {sys.prefix} ~/cbmlab-venv"
    for commands in ("head_start_ray_commands", "worker_start_ray_commands"):
        config[commands].remove("ray stop")
    config["head_start_ray_commands"][-1] += f" {SMALL[0]} --num-cpus=1 --node-ip-address={head.address}"
    config["worker_start_ray_commands"][-1] += (
        f" {SMALL[0]} --num-cpus=1 --node-ip-address={worker.address} {' '.join(OTHER_PORTS)}"
    )
    (laptop.disk / "own.yaml").write_text(yaml.safe_dump(config))
    (laptop.disk / "dist").mkdir()
    laptop.run("ray", "up", "--yes", "--disable-usage-stats", "own.yaml")

    write_project(
        laptop,
        {
            "encoder": "local-dir:weights",
            "datasets": {"d": {"source": "images"}},
            "methods": {"majority": {}},
            "seeds": 1,
        },
    )
    write_dataset(laptop.disk / "project")
    shutil.copytree(tiny_encoder.removeprefix("local-dir:"), laptop.disk / "project/weights")
    shutil.copy(ROOT / ".rayignore", laptop.disk / "project")
    for private in (".env", "key.pem", ".venv/pyvenv.cfg", ".aws/credentials"):
        (laptop.disk / "project" / private).parent.mkdir(exist_ok=True)
        (laptop.disk / "project" / private).write_text(SECRET)
    count = "import ray; ray.init(); print('cores', ray.cluster_resources()['CPU'])"
    python = ["bash", "-c", f'. ~/cbmlab.env; RAY_AUTH_MODE=token RAY_ADDRESS={head.address}:6379 python -c "{count}"']

    def autoscaler_logs():
        return "".join(log.read_text()[-4000:] for log in head.disk.glob("tmp/ray/session_2*/logs/monitor.*"))

    wait_until(lambda: "cores 2.0" in head.run(*python), 300, autoscaler_logs, pause=10)
    refusal = laptop.run(*SUBMIT, "cbmlab", "run", "study.yaml", check=False, RAY_AUTH_MODE="token")
    assert "the node third cannot see the home" in refusal and not (head.disk / "cbmlab/shards").exists()
    worker.power_off()
    wait_until(lambda: "cores 1.0" in head.run(*python), 300, pause=5)
    job = f"! grep -rq {SECRET} . && python -m orchestration run study.yaml"
    assert "Authentication" in laptop.run(*SUBMIT, "true", check=False, RAY_AUTH_MODE="disabled")
    assert "d: 4 classes" in laptop.run(*SUBMIT, "bash", "-c", job, RAY_AUTH_MODE="token")

    home = Home(head.disk / "cbmlab")
    assert [row["accuracy"] for row in leaderboard(read_histories(home, stored_study(home, "s")))] == [0.25]
    client = MlflowClient("http://127.0.0.1:5000")
    assert len(client.search_runs([client.get_experiment_by_name("s").experiment_id])) == 4
    listening = [
        line.split()[1] for line in Path("/proc/thread-self/net/tcp").read_text().splitlines() if " 0A " in line
    ]
    assert {end[:8] for end in listening if int(end[9:], 16) in (5000, 8265)} == {"0100007F"}


def test_pending_fits_make_the_autoscaler_start_workers_from_none(boot, tiny_encoder):
    head = boot(
        "head", RAY_FAKE_CLUSTER="1", RAY_AUTH_MODE="disabled", RAY_ADDRESS="auto", AUTOSCALER_UPDATE_INTERVAL_S="1"
    )
    kinds = {
        "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {
            "resources": {"CPU": 1, "object_store_memory": 10**8},
            "node_config": {},
            "min_workers": 0,
            "max_workers": 2,
        },
    }
    provider = {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    config = {"cluster_name": "c", "provider": provider, "available_node_types": kinds, "head_node_type": "head"}
    config |= {"max_workers": 2, "auth": {}, "upscaling_speed": 2.0, "idle_timeout_minutes": 10}
    config |= {"file_mounts": {}, "cluster_synced_files": [], "file_mounts_sync_continuously": False}
    config |= {f"{stage}_commands": [] for stage in ("initialization", "setup", "head_setup", "worker_setup")}
    config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
    start_head(
        head,
        "--num-cpus=0",
        "--include-dashboard=false",
        f"--autoscaling-config={head.home}/ray_bootstrap_config.yaml",
        config=config,
    )
    write_dataset(head.disk)
    study = {
        "encoder": tiny_encoder,
        "datasets": {"d": {"source": "../images"}},
        "methods": {"majority": {}, "m": {"method": "majority"}},
    }
    write_project(head, study | {"seeds": 2, "shots": [1, 2]})
    assert "d: 4 classes" in head.run("cbmlab", "run", "project/study.yaml")
    count = "import ray; ray.init(); print('workers', sum(node['Resources'].get('CPU', 0) for node in ray.nodes()))"
    assert "workers 2.0" in head.run("python", "-c", count)
