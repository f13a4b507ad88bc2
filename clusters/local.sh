#!/usr/bin/env bash
# Run a Ray head and an MLflow server on this machine, bound to 127.0.0.1, until Ctrl-C.
# Usage: clusters/local.sh [FOLDER]    Then, in another shell: source FOLDER/env
set -euo pipefail

folder=$(mkdir -p "${1:-runs/cluster}" && cd "${1:-runs/cluster}" && pwd)
: "${RAY_PORT:=6379}" "${DASHBOARD_PORT:=8265}" "${MLFLOW_PORT:=5000}"

bootstrap=$folder/home/ray_bootstrap_config.yaml
bootstrap_text='provider: {type: local}'
env_names='RAY_AUTH_MODE RAY_AUTH_TOKEN_PATH RAY_API_SERVER_ADDRESS RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER'
env_names+=' RAY_USAGE_STATS_ENABLED RAY_USAGE_STATS_REPORT_URL MLFLOW_DISABLE_TELEMETRY'
env_names+=' MLFLOW_MODEL_CATALOG_URI MLFLOW_TRACKING_URI HIDDENPROBE_ROOT'

# Replace only files that an earlier run of this script wrote. Two are recognised by their content.
is_plain_file() { [ -f "$1" ] && [ ! -L "$1" ]; }
wrote_bootstrap() { is_plain_file "$bootstrap" && [ "$(cat "$bootstrap")" = "$bootstrap_text" ]; }
wrote_env() {
  is_plain_file "$folder/env" &&
    [ "$(sed 's/^export \([A-Z_]*\)=.*/\1/' "$folder/env" | tr '\n' ' ')" = "$env_names " ]
}
ran_here_before() { wrote_env || { wrote_bootstrap && [ -s "$folder/token" ]; }; }
must_be_absent() {
  if [ -e "$1" ] || [ -L "$1" ]; then
    echo "$1 is not as this script would have left it, so it is kept. Move it, or name another folder." >&2
    exit 2
  fi
}
wrote_env || must_be_absent "$folder/env"
wrote_bootstrap || must_be_absent "$bootstrap"
[ -s "$folder/token" ] || ran_here_before || must_be_absent "$folder/token"
ran_here_before || must_be_absent "$folder/home"
for log in "$folder/ray.log" "$folder/mlflow.log"; do
  { ran_here_before && is_plain_file "$log"; } || must_be_absent "$log"
done

mkdir -p "$folder/home"
[ -s "$folder/token" ] || (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$folder/token")
# With this file in its home folder, the head does not ask cloud metadata services who hosts it.
echo "$bootstrap_text" >"$bootstrap"

# Keep these names, and their order, the same as in $env_names.
printf 'export %s=%q\n' \
  RAY_AUTH_MODE token \
  RAY_AUTH_TOKEN_PATH "$folder/token" \
  RAY_API_SERVER_ADDRESS "http://127.0.0.1:$DASHBOARD_PORT" \
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER 0 \
  RAY_USAGE_STATS_ENABLED 0 \
  RAY_USAGE_STATS_REPORT_URL disabled: \
  MLFLOW_DISABLE_TELEMETRY true \
  MLFLOW_MODEL_CATALOG_URI '' \
  MLFLOW_TRACKING_URI "http://127.0.0.1:$MLFLOW_PORT" \
  HIDDENPROBE_ROOT "$folder/root" >"$folder/env"
# shellcheck source=/dev/null
source "$folder/env"

trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
: >"$folder/ray.log" # so that the last run's "started" is not read as this one's
MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --host 127.0.0.1 --port "$MLFLOW_PORT" --workers 1 \
  --backend-store-uri "sqlite:///$folder/mlflow.db" --artifacts-destination "$folder/mlartifacts" \
  >"$folder/mlflow.log" 2>&1 &
mlflow_pid=$!
HOME=$folder/home ray start --head --block --node-ip-address 127.0.0.1 --port "$RAY_PORT" \
  --dashboard-host 127.0.0.1 --dashboard-port "$DASHBOARD_PORT" --dashboard-agent-listen-port 0 \
  --disable-usage-stats >"$folder/ray.log" 2>&1 &
ray_pid=$!

answers() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
is_running() { kill -0 "$1" 2>/dev/null; }
both_run() { is_running "$mlflow_pid" && is_running "$ray_pid"; }
until answers "$MLFLOW_PORT" && grep -q 'Ray runtime started' "$folder/ray.log"; do
  both_run || { echo "It did not start. See the logs in $folder" >&2; exit 1; }
  sleep 1
done
echo "Ready. In another shell: source $folder/env"

# End when either server does, and with its status. This polls because macOS has bash 3.2.
while both_run; do sleep 1; done
if is_running "$ray_pid"; then wait "$mlflow_pid"; else wait "$ray_pid"; fi
