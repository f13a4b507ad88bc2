"""Connect to Ray: join the cluster that was asked for, or start one that stays on this machine."""

import logging
import os
import secrets
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.launcher import check_not_shadowed
from pipeline.cluster.temporary import cluster_folder
from pipeline.environment import environment

logger = logging.getLogger(__name__)
START_ATTEMPTS = 3  # on a loaded machine, Ray gives up waiting for its own processes

# Ray reads these when it is imported.
NO_USAGE_STATS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled:"}


def private_head_environment(home: Path) -> dict[str, str]:
    """Return the environment for starting a head that binds to 127.0.0.1 and contacts no other address.

    Even with usage statistics off, a head asks three cloud metadata services who hosts it, unless it finds
    a cluster file in its home folder. So `home` stands in while it starts, and holds its token too.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    values = {
        **NO_USAGE_STATS,
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    if not {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        token = home / "auth_token"
        token.touch(mode=0o600)
        token.write_text(secrets.token_hex(32))
        values["RAY_AUTH_TOKEN_PATH"] = str(token)
    return values


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Join `address`, or `RAY_ADDRESS` (which a job sets); otherwise run an embedded cluster."""
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    if "://" in address:
        raise InputError(
            f"'{address}' is not a cluster's own address (host:port, or 'auto'). To run from outside the "
            "cluster, use: ray job submit --working-dir . -- python -m pipeline run ..."
        )
    # Ray puts the current folder first on every worker's path.
    check_not_shadowed(["hiddenprobe", "stages"], [os.getcwd()])
    with ExitStack() as stack:
        folder = stack.enter_context(cluster_folder()) if address == "local" else None
        values = private_head_environment(folder) if folder else dict(NO_USAGE_STATS)
        values.pop("HOME", None)
        stack.enter_context(environment(values))
        import ray

        if not ray.is_initialized():
            if folder:
                _start_embedded(folder)
            else:
                try:
                    ray.init(address)
                except Exception as error:
                    raise RunError(f"cannot connect to Ray at '{address}': {error}") from error
            stack.callback(ray.shutdown)
        yield


def _start_embedded(folder: Path) -> None:
    import ray

    # Without an address, Train's helpers would ask whichever cluster last started here.
    runtime_env = {"env_vars": {"HOME": str(Path.home()), "RAY_ADDRESS": "local"}}
    for attempt in range(1, START_ATTEMPTS + 1):
        try:
            with environment({"HOME": str(folder)}):
                # Only receipts pass through the object store.
                ray.init(
                    "local",
                    include_dashboard=False,
                    runtime_env=runtime_env,
                    object_store_memory=2**29,
                    _temp_dir=str(folder),
                )
            return
        except Exception as error:
            logger.exception("Ray did not start.")
            for log in folder.glob("session_latest/logs/*.err"):  # the folder does not outlast the run
                logger.error("The end of %s:\n%s", log.name, log.read_text(errors="replace")[-4000:])
            ray.shutdown()
            if attempt == START_ATTEMPTS:
                raise RunError(f"Ray did not start in {START_ATTEMPTS} tries: {error}") from error
