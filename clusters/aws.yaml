# A CPU head with GPU workers that come and go. Replace each CHANGE-ME, build the image from
# clusters/Dockerfile, and run: ray up clusters/aws.yaml
cluster_name: hiddenprobe
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # its default security group admits SSH alone

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/hiddenprobe:latest
  container_name: hiddenprobe
  run_options:
    - --env HIDDENPROBE_ROOT=s3://CHANGE-ME/runs
    - --env AWS_REGION=us-east-1
    - --env MLFLOW_TRACKING_URI=http://CHANGE-ME:5000
    - --ulimit nofile=65536:65536

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge  # Ray gives the head a role that can reach S3
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.2xlarge
      IamInstanceProfile: {Name: CHANGE-ME}  # must read and write the bucket
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
