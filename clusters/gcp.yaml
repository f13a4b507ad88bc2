# A CPU head node with autoscaling GPU workers. Replace each CHANGE-ME, build the image from
# clusters/Dockerfile, and run: ray up clusters/gcp.yaml
# runbooks/run-on-a-cluster.md has the command that submits a job of the right size for these workers.
cluster_name: hiddenprobe
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node

provider:
  type: gcp
  region: us-central1
  availability_zone: us-central1-a
  project_id: CHANGE-ME

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/hiddenprobe:latest
  container_name: hiddenprobe
  run_options:
    - --env HIDDENPROBE_ROOT=gs://CHANGE-ME/runs
    - --env MLFLOW_TRACKING_URI=http://CHANGE-ME:5000
    - --ulimit nofile=65536:65536
  worker_run_options:
    # Ray selects NVIDIA's runtime, which shows a container no GPU without this.
    - --env NVIDIA_VISIBLE_DEVICES=all

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      machineType: n2-standard-8
      serviceAccounts:
        # The head needs the workers' bucket roles. Ray's default account lacks storage.buckets.get.
        # To start workers, it also needs roles/compute.admin and roles/iam.serviceAccountUser.
        - email: CHANGE-ME
          scopes: &scopes [https://www.googleapis.com/auth/cloud-platform]
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: CHANGE-ME  # with Docker, NVIDIA's container toolkit and driver 580 or later
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8  # 8 CPUs, 32 GiB and one L4
      disks: *disks
      scheduling: {onHostMaintenance: TERMINATE}
      serviceAccounts:
        # A worker needs roles/storage.objectAdmin and roles/storage.legacyBucketReader on the bucket. The
        # second grants storage.buckets.get, without which Ray Train cannot make a folder.
        - email: CHANGE-ME
          scopes: *scopes

# The image has every package. Keep these lists empty: Ray's default commands would install other versions.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
