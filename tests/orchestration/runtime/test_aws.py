"""cluster.yaml and the account's template, as far as they can be taken without AWS itself."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import botocore.session
import botocore.validate
import pytest
import yaml
from machines import private_network
from servers import moto_server, s3_variables

ROOT = Path(__file__).parents[3]
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
BOOTSTRAP = """
import json, sys, boto3, yaml
from ray.autoscaler._private.commands import _bootstrap_config
from ray.autoscaler._private.providers import _get_node_provider

boto3.client("cloudformation").create_stack(
    StackName="cbmlab",
    TemplateBody=open(sys.argv[1] + "/cluster/aws-account.yaml").read(),
    Parameters=[
        {"ParameterKey": "BucketName", "ParameterValue": "my-bucket"},
        {"ParameterKey": "SshFrom", "ParameterValue": "203.0.113.7/32"},
    ],
    Capabilities=["CAPABILITY_NAMED_IAM"],
)
ec2, iam = boto3.client("ec2"), boto3.client("iam")
text = open(sys.argv[1] + "/cluster.yaml").read()
text = text.replace("ami-00000000000000000", ec2.describe_images()["Images"][0]["ImageId"])
(firewall,) = boto3.client("cloudformation").describe_stacks()["Stacks"][0]["Outputs"]
text = text.replace("sg-00000000000000000", firewall["OutputValue"])
config = _bootstrap_config(yaml.safe_load(text), no_config_cache=True)
provider = _get_node_provider(config["provider"], config["cluster_name"])
for name, kind in config["available_node_types"].items():
    provider.create_node(kind["node_config"], {"ray-user-node-type": name}, 1)
nodes = [node for found in ec2.describe_instances()["Reservations"] for node in found["Instances"]]
groups = ec2.describe_security_groups(GroupIds=list({g["GroupId"] for n in nodes for g in n["SecurityGroups"]}))
role = iam.get_instance_profile(InstanceProfileName="cbmlab-worker")["InstanceProfile"]["Roles"][0]["RoleName"]
(policy,) = iam.list_role_policies(RoleName=role)["PolicyNames"]
rights = iam.get_role_policy(RoleName=role, PolicyName=policy)["PolicyDocument"]
print(json.dumps([nodes, groups["SecurityGroups"], rights], default=str))
"""


@pytest.mark.parametrize("file", ["cluster.yaml", "cluster/own-machines.yaml"])
def test_it_passes_rays_schema_and_inherits_no_open_door(file):
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(yaml.safe_load((ROOT / file).read_text()))
    validate_config(config)
    assert config["auth_mode"] == "token"
    assert not re.search(r"0\.0\.0\.0|ray-wheels", json.dumps(config))


def test_it_pins_the_ray_and_python_that_the_tests_run_and_scales_down_to_no_worker():
    (pinned,) = re.findall(r"^ray==(.*)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    assert f":{pinned}-py3{sys.version_info.minor}-" in CONFIG["docker"]["image"]
    assert not any(kind.get("min_workers") for kind in CONFIG["available_node_types"].values())
    assert CONFIG["provider"]["cache_stopped_nodes"] is False


@pytest.mark.parametrize("kind", CONFIG["available_node_types"])
def test_each_node_config_passes_botocore(kind):
    shape = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    node = CONFIG["available_node_types"][kind]["node_config"]
    botocore.validate.validate_parameters({**node, "MinCount": 1, "MaxCount": 1}, shape)
    assert node["InstanceType"] in shape.members["InstanceType"].enum


def test_rays_scheduler_starts_with_workers_on_demand_and_only_adds_spot_ones():
    from ray.autoscaler.v2.instance_manager.config import AutoscalingConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil

    kinds = AutoscalingConfig(CONFIG, skip_content_hash=True).get_node_type_configs()

    def launched(gpus):
        asked = ResourceRequestUtil.group_by_count([ResourceRequestUtil.make({"GPU": 1})] * gpus)
        request = SchedulingRequest(disable_launch_config_check=True, node_type_configs=kinds, resource_requests=asked)
        return {one.instance_type: one.count for one in ResourceDemandScheduler().schedule(request).to_launch}

    assert launched(1) == {"gpu-on-demand": 1}
    assert launched(8) == {"gpu-on-demand": 2, "gpu-spot": 6}


@pytest.mark.parametrize("kind", ["gpu-on-demand", "gpu-spot"])
def test_a_workers_disk_is_fast_enough_for_tokens_and_within_gp3s_limits(kind):
    (disk,) = (one["Ebs"] for one in CONFIG["available_node_types"][kind]["node_config"]["BlockDeviceMappings"])
    assert disk["VolumeType"] == "gp3" and disk["Encrypted"]
    assert 1000 <= disk["Throughput"] <= disk["Iops"] / 4


@pytest.mark.slow
def test_the_aws_bootstrap_gives_closed_nodes_that_reach_one_bucket(tmp_path, monkeypatch):
    (tmp_path / "dist").mkdir()
    with private_network(), moto_server() as address:
        for name, value in (s3_variables(address) | {"HOME": str(tmp_path)}).items():
            monkeypatch.setenv(name, value)
        done = subprocess.run([sys.executable, "-c", BOOTSTRAP, ROOT], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    nodes, (group,), rights = json.loads(done.stdout.splitlines()[-1])
    assert sorted(
        (n["IamInstanceProfile"]["Arn"].rpartition("/")[2], n.get("InstanceLifecycle", "")) for n in nodes
    ) == [
        ("cbmlab-head", ""),
        ("cbmlab-worker", ""),
        ("cbmlab-worker", "spot"),
    ]
    open_to = [(rule.get("FromPort"), given["CidrIp"]) for rule in group["IpPermissions"] for given in rule["IpRanges"]]
    assert open_to == [(22, "203.0.113.7/32")]
    assert [part["Resource"] for part in rights["Statement"]] == [
        ["arn:aws:s3:::my-bucket", "arn:aws:s3:::my-bucket/*"]
    ]


@pytest.mark.parametrize("file", ["cluster.yaml", "cluster/own-machines.yaml"])
def test_a_node_that_still_has_an_older_wheel_installs_only_the_newest(tmp_path, file):
    for age, name in enumerate(["cbmlab-0.10.0-py3-none-any.whl", "cbmlab-0.9.0-py3-none-any.whl"]):
        (wheel := tmp_path / "cbmlab-package" / name).parent.mkdir(exist_ok=True)
        wheel.touch()
        os.utime(wheel, (1000 - age, 1000 - age))
    commands = yaml.safe_load((ROOT / file).read_text(encoding="utf-8"))["setup_commands"]
    script = ";".join(f"echo {words}" for words in re.findall(r"pip install ([^&\n]*)", "\n".join(commands)))
    given = subprocess.check_output(["bash", "-c", script], env=os.environ | {"HOME": str(tmp_path)}, text=True)
    assert re.findall(r"cbmlab-([\d.]+)-py3", given) == ["0.10.0", "0.10.0"]
