# cbmlab on Linux machines that you already have. Each needs SSH, rsync and the same Python 3.11.
# One with a GPU needs NVIDIA's driver, 580 or later. docs/cluster.md has every step.

# ---- Set the addresses, the user and the home. ----
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: YOUR-USER
  # A key for this cluster alone, with no passphrase. Ray copies it to the head, which logs in to the workers.
  ssh_private_key: ~/.ssh/cbmlab
initialization_commands:
  # On S3, or a folder that all machines mount. Keys go in each machine's ~/.aws, never here.
  - echo "export CBMLAB_HOME=s3://YOUR-BUCKET/cbmlab" > ~/cbmlab.env
# ---------------------------------------------------

cluster_name: cbmlab
auth_mode: token

# `make wheel` fills this folder. The head hands the same files to every worker.
# Ray leaves the wheels of earlier versions on the nodes, so the commands take the newest.
file_mounts: {~/cbmlab-package: ./dist}
setup_commands:
  - >-
    python3.11 -m venv ~/cbmlab-venv &&
    ~/cbmlab-venv/bin/pip install --quiet --constraint ~/cbmlab-package/constraints.txt $(ls -t ~/cbmlab-package/cbmlab-*.whl | head -n 1) &&
    ~/cbmlab-venv/bin/pip install --quiet --force-reinstall --no-deps $(ls -t ~/cbmlab-package/cbmlab-*.whl | head -n 1)
  - >-
    echo "export PATH=$HOME/cbmlab-venv/bin:\$PATH MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= RAY_USAGE_STATS_ENABLED=0" >> ~/cbmlab.env
  # Ray's own commands find `ray` through ~/.bashrc.
  - grep -qs cbmlab.env ~/.bashrc || echo ". ~/cbmlab.env" >> ~/.bashrc

# `ray stop` ends every Ray process of that user on the machine, whatever cluster it belongs to.
head_start_ray_commands:
  - ray stop
  - >-
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false setsid nohup flock -n ~/mlflow.lock
    mlflow server --host 127.0.0.1 --port 5000 --workers 1
    --backend-store-uri sqlite:///$HOME/mlflow.db --artifacts-destination $HOME/mlflow-artifacts
    >> ~/mlflow.log 2>&1 < /dev/null &
    timeout 300 bash -c "until (: > /dev/tcp/127.0.0.1/5000) 2> /dev/null; do sleep 1; done"
  # The newer autoscaler counts the head among the workers, and so would leave one machine out.
  - >-
    RAY_enable_autoscaler_v2=0 ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
