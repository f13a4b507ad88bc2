#!/usr/bin/env bash
#SBATCH --job-name=hiddenprobe
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --gpus-per-node=1
#SBATCH --time=24:00:00
#SBATCH --requeue
#
# With hiddenprobe on the path:
#   HIDDENPROBE_ROOT=/shared/runs MLFLOW_TRACKING_URI=http://host:5000 \
#     sbatch clusters/slurm.sbatch cifar10-wp --set sweep.preset=paper
# A job that is requeued or submitted again resumes where it stopped.
# To use --mem-per-cpu or --mem-per-gpu, remove --mem above.
set -euo pipefail

: "${HIDDENPROBE_ROOT:?must be a folder that every node sees}"
: "${MLFLOW_TRACKING_URI:?must name a tracking server, since SQLite is unsafe on a network file system}"
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:

# The token lies in the home folder, which the nodes share and other users cannot read.
RAY_AUTH_TOKEN_PATH=$(mktemp "$HOME/.hiddenprobe-token.XXXXXX")
export RAY_AUTH_TOKEN_PATH
trap 'rm -f "$RAY_AUTH_TOKEN_PATH"' EXIT
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$RAY_AUTH_TOKEN_PATH"

# Ray would plan with the whole node, so tell it the CPUs, GPUs and memory that this job was given.
gpus=${SLURM_GPUS_ON_NODE:-0}
if [ -n "${SLURM_MEM_PER_CPU:-}" ]; then
  memory_mb=$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK))
elif [ -n "${SLURM_MEM_PER_GPU:-}" ]; then
  memory_mb=$((SLURM_MEM_PER_GPU * gpus))
else
  memory_mb=${SLURM_MEM_PER_NODE:-0}
fi
object_store_mb=512 # only small messages pass through it
share=(--num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$gpus" --object-store-memory=$((object_store_mb << 20)))
if [ "$memory_mb" -gt "$object_store_mb" ]; then
  share+=(--memory=$(((memory_mb - object_store_mb) << 20)))
elif [ "$memory_mb" -gt 0 ]; then # --mem=0 is the whole node
  echo "$memory_mb MB a node is too little for Ray. Raise --mem." >&2
  exit 2
fi

# This script runs on the first node, which becomes the head.
nodes=()
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  nodes+=("$node")
done
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
start() {
  # In some versions of Slurm, such as 22.05, srun does not inherit --cpus-per-task from sbatch.
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    ray start --block "${share[@]}" "${@:2}" &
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
