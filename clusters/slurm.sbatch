#!/usr/bin/env bash
#SBATCH --job-name=hiddenprobe
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --time=24:00:00
#SBATCH --requeue
#
# With hiddenprobe on the path:
#   HIDDENPROBE_ROOT=/shared/runs MLFLOW_TRACKING_URI=http://host:5000 \
#     sbatch clusters/slurm.sbatch cifar10-wp --set sweep.preset=paper
# A job that is requeued or submitted again resumes.
set -euo pipefail

: "${HIDDENPROBE_ROOT:?must be a folder that every node sees}"
: "${MLFLOW_TRACKING_URI:?must name a tracking server, since SQLite is unsafe on a network file system}"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:

# The token lies in the home folder, which the nodes share and other users cannot read.
RAY_AUTH_TOKEN_PATH=$(mktemp "$HOME/.hiddenprobe-token.XXXXXX")
export RAY_AUTH_TOKEN_PATH
trap 'rm -f "$RAY_AUTH_TOKEN_PATH"' EXIT
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"

# This script runs on the first node, which becomes the head.
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
start() {
  srun --nodes=1 --ntasks=1 --nodelist="$1" ray start --block \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${@:2}" &
}
joined() {
  python -c 'import sys, ray; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))' \
    "$address" "$1" >/dev/null 2>&1
}
await() {
  for _ in $(seq 60); do
    if joined "$1"; then return; fi
    sleep 5
  done
  echo "Fewer than $1 Ray nodes started." >&2
  exit 1
}

start "${nodes[0]}" --head --port="$port" --dashboard-host=127.0.0.1 --disable-usage-stats
await 1
for node in "${nodes[@]:1}"; do
  start "$node" --address="$address"
done
await "${#nodes[@]}"

hiddenprobe run "$@" --address "$address"
