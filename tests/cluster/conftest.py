import contextlib
import os
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.cluster.hosts import Host, set_up_login, shell


@pytest.fixture(scope="session")
def login():
    if "SEALED_FOLDER" not in os.environ:
        pytest.skip("`make test-cluster` runs these")
    folder = Path(os.environ["SEALED_FOLDER"])
    return folder, set_up_login(folder)


@pytest.fixture(scope="module")
def network(login, request):
    """Two fresh hosts, and a folder that they share. What `start` starts ends with the module."""
    top, environment = login
    folder, hosts = (
        top / request.module.__name__.rpartition("_")[2],
        [Host(name, top) for name in ("n1", "n2")],
    )
    folder.mkdir()
    environment = dict(environment)
    with contextlib.ExitStack() as stack:

        def start(name, command):
            """Start a command, and return it with the path of its log."""
            log = folder / f"{name}.log"
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=folder,
                env=environment,
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            stack.callback(end, process)
            return process, log

        for host in hosts:
            stack.callback(host.power_off)
        yield SimpleNamespace(
            folder=folder,
            hosts=hosts,
            environment=environment,
            start=start,
            run=lambda script: shell(script, cwd=folder, env=environment),
        )


def end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
