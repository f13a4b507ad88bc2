# A CPU head node with autoscaling GPU workers. Replace each CHANGE-ME, build the image from
# clusters/Dockerfile, and run: ray up clusters/aws.yaml
# runbooks/run-on-a-cluster.md has the command that submits a job of the right size for these workers.
cluster_name: hiddenprobe
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token  # `ray up` copies ~/.ray/auth_token to every node

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false  # Ray's default security group admits only SSH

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
  worker_run_options:
    # Ray selects NVIDIA's runtime, which shows a container no GPU without this.
    - --env NVIDIA_VISIBLE_DEVICES=all

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      # An Ubuntu image in this region with Docker, NVIDIA's container toolkit and driver 580 or later, such
      # as a current "Deep Learning Base OSS Nvidia Driver GPU AMI". Ray's default has CUDA 11.2.
      ImageId: &image CHANGE-ME
      # The head's role needs AmazonEC2FullAccess, iam:PassRole on the workers' role, and to read and write
      # the bucket. Ray's default role lacks iam:PassRole, so it cannot start a worker that has a role.
      IamInstanceProfile: {Name: CHANGE-ME}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.2xlarge  # 8 CPUs, 32 GiB and one A10G
      ImageId: *image
      IamInstanceProfile: {Name: CHANGE-ME}  # must read and write the bucket
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}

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
