#!/usr/bin/env bash
# A Ray head and an MLflow server on this machine, bound to 127.0.0.1, until Ctrl-C.
# Usage: clusters/local.sh [FOLDER]    Then, in another shell: source FOLDER/env
set -euo pipefail

folder=$(mkdir -p "${1:-runs/cluster}" && cd "${1:-runs/cluster}" && pwd)
: "${RAY_PORT:=6379}" "${DASHBOARD_PORT:=8265}" "${MLFLOW_PORT:=5000}"

mkdir -p "$folder/home"
[ -s "$folder/token" ] || (umask 077 && od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >"$folder/token")
# With this file in its home folder, the head does not ask cloud metadata services who hosts it.
echo 'provider: {type: local}' >"$folder/home/ray_bootstrap_config.yaml"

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

trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT
MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --host 127.0.0.1 --port "$MLFLOW_PORT" --workers 1 \
  --backend-store-uri "sqlite:///$folder/mlflow.db" --artifacts-destination "$folder/mlartifacts" \
  >"$folder/mlflow.log" 2>&1 &
HOME=$folder/home ray start --head --block --node-ip-address 127.0.0.1 --port "$RAY_PORT" \
  --dashboard-host 127.0.0.1 --dashboard-port "$DASHBOARD_PORT" --dashboard-agent-listen-port 0 \
  --disable-usage-stats >"$folder/ray.log" 2>&1 &

answers() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }
until answers "$MLFLOW_PORT" && grep -q 'Ray runtime started' "$folder/ray.log"; do
  [ "$(jobs -rp | wc -l)" -eq 2 ] || { echo "It did not start. See the logs in $folder" >&2; exit 1; }
  sleep 1
done
echo "Ready. In another shell: source $folder/env"
wait -n
