# A CPU head with GPU workers that come and go. Replace each CHANGE-ME, build the image from
# clusters/Dockerfile, and run: ray up clusters/gcp.yaml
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

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      machineType: n2-standard-8  # Ray gives the head an account that can reach Cloud Storage
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams:
            diskSizeGb: 200
            sourceImage: CHANGE-ME  # an image with Docker and the NVIDIA driver
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      machineType: g2-standard-8  # has one L4
      disks: *disks
      scheduling: {onHostMaintenance: TERMINATE}
      serviceAccounts:
        - email: CHANGE-ME  # must read and write the bucket
          scopes: [https://www.googleapis.com/auth/cloud-platform]

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
