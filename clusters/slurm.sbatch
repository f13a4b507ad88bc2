#!/usr/bin/env bash
#SBATCH --job-name=hiddenprobe
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --gpus-per-node=1
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#
# With hiddenprobe on the path:
#   HIDDENPROBE_ROOT=/shared/runs MLFLOW_TRACKING_URI=http://host:5000 \
#     sbatch clusters/slurm.sbatch cifar10-wp --set sweep.preset=paper
# A job that is requeued or submitted again resumes where it stopped.
# On a cluster without GPUs, give sbatch --gpus-per-node=0.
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
head=$SLURMD_NODENAME port=$((20000 + SLURM_JOB_ID % 10000))

# Runs on every node, until its input ends or Slurm stops it. Ray is then killed, since all results are in the
# root by then, and a node that is asked to stop drains for up to 30 s.
ray_node() {
  head=$1 port=$2
  shift 2
  if [ "$SLURMD_NODENAME" = "$head" ]; then
    set -- "$@" --head --port="$port" --dashboard-host=127.0.0.1 --disable-usage-stats
  else
    until (: <"/dev/tcp/$head/$port") 2>/dev/null; do
      read -r _ || return 0
    done
    set -- "$@" --address="$head:$port"
  fi
  setsid ray start --block "$@" </dev/null &
  ray=$!
  disown
  trap 'kill -KILL -- "-$ray" 2>/dev/null || true' EXIT
  while read -r _; do
    kill -0 "$ray" 2>/dev/null || return 1
  done
}

have_joined() {
  python - "$head:$port" "$SLURM_JOB_NUM_NODES" 2>/dev/null <<'PYTHON'
import sys, ray
ray.init(sys.argv[1])
if len(ray.nodes()) < int(sys.argv[2]):
    sys.exit(1)
total = ray.cluster_resources()
megabytes = (total["memory"] + total["object_store_memory"]) / 2**20
print(f"Ray has {total['CPU']:.0f} CPUs, {total.get('GPU', 0):.0f} GPUs and {megabytes:.0f} MB.")
PYTHON
}

# Its output is the nodes' input. A line tells them to look at Ray, and the end tells them to stop.
run_experiment() {
  exec 4>&1 # so that it stays open while the run writes to the log
  until (: <"/dev/tcp/$head/$port") 2>/dev/null && have_joined >&3; do
    if [ "$SECONDS" -gt 300 ]; then
      echo "Fewer than $SLURM_JOB_NUM_NODES Ray nodes started." >&2
      return 1
    fi
    echo && sleep 1
  done
  hiddenprobe run "$@" --address "$head:$port" >&3
}

# In some versions of Slurm, such as 22.05, srun does not inherit --cpus-per-task from sbatch.
exec 3>&1
run_experiment "$@" | srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
  bash -c "$(declare -f ray_node); ray_node \"\$@\"" ray_node "$head" "$port" "${share[@]}"
