"""Connect to Ray: join the cluster that was asked for, or start one that stays on this machine."""

from __future__ import annotations

import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hiddenprobe.errors import InputError, RunError
from pipeline.environment import environment

# Ray reads these when it is imported.
QUIET = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "disabled:"}


def private_head_environment(home: Path) -> dict[str, str]:
    """The environment for starting a head that binds to 127.0.0.1 and contacts no other address.

    Even with usage statistics off, a head asks three cloud metadata services who hosts it, unless it finds
    a cluster file in its home folder. So `home` stands in while it starts, and holds its token too.
    """
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    values = {
        **QUIET,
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
    with tempfile.TemporaryDirectory(prefix="hiddenprobe-") as home:
        values = private_head_environment(Path(home)) if address == "local" else dict(QUIET)
        stand_in = {"HOME": values.pop("HOME")} if "HOME" in values else {}
        with environment(values):
            import ray

            if ray.is_initialized():
                yield
                return
            try:
                if stand_in:
                    # Without an address, Train's helpers would ask whichever cluster last started here.
                    workers = {"env_vars": {"HOME": str(Path.home()), "RAY_ADDRESS": "local"}}
                    with environment(stand_in):
                        # Only receipts pass through the object store.
                        ray.init(
                            "local", include_dashboard=False, runtime_env=workers, object_store_memory=2**29
                        )
                else:
                    ray.init(address)
            except Exception as error:
                raise RunError(f"cannot connect to Ray at '{address}': {error}") from error
            try:
                yield
            finally:
                ray.shutdown()
