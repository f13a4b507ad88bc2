"""Hosts on one machine, each with its own address, name, processes and local disk. They need `sealed`."""

import os
import shlex
import socket
import subprocess
from pathlib import Path

import psutil

from pipeline.cluster.connection import private_head_environment
from pipeline.tracking.mlflow_runs import ENVIRONMENT
from tests.support.commands import BIN, wait_for

ADDRESSES = {"login": "10.77.0.1", "n1": "10.77.0.11", "n2": "10.77.0.12"}


def shell(script, **options):
    result = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def answers(host, port):
    with socket.socket() as connection:
        return connection.connect_ex((ADDRESSES[host], port)) == 0


def set_up_login(folder):
    """Make this process the host "login", and return the environment that every host has."""
    assert not shell("ip route"), "this is not a sealed network"
    for name in ("home", "local"):
        (folder / name).mkdir()
    folder.chmod(0o755)
    replaced = {
        "hosts": "127.0.0.1 localhost\n" + "".join(f"{ADDRESSES[name]} {name}\n" for name in ADDRESSES),
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
    }
    for name, text in replaced.items():
        (folder / name).write_text(text)
        shell(f"mount --bind {folder / name} /etc/{name}")
    socket.sethostname("login")
    shell(
        f"ip link set lo up; ip link add lan type bridge; ip address add {ADDRESSES['login']}/24 dev lan;"
        "ip link set lan up"
    )
    environment = private_head_environment(folder / "home") | ENVIRONMENT
    del environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]  # which would bind Ray to loopback
    return environment | {
        "PATH": f"{BIN}:{os.environ['PATH']}:/usr/sbin",
        "PYTHONPATH": str(Path(__file__).with_name("site")),
        **dict.fromkeys(("TMPDIR", "RAY_TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(folder / "local")),
        "RAY_AUTH_MODE": "token",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
    }


class Host:
    """Its `local` folder is its own. The others are shared, as software and a network disk would be."""

    def __init__(self, name, folder):
        self.name, self.folder = name, folder
        idle = "unshare --net --uts --pid --fork --mount-proc bash -c 'while :; do sleep 3600; done'"
        self.parent = psutil.Popen(shlex.split(idle), stderr=subprocess.DEVNULL)
        (self.first,) = wait_for(self.parent.children)
        wait_for(self.first.children)  # by when it has its namespaces
        shell(
            f"ip link add to{self.first.pid} type veth peer name eth0 netns {self.first.pid};"
            f"ip link set to{self.first.pid} master lan up"
        )
        own = (
            f"hostname {name}; ip link set lo up; ip address add {ADDRESSES[name]}/24 dev eth0;"
            f"ip link set eth0 up; mount -t tmpfs none {folder}/local; mount -t tmpfs none /dev/shm"
        )
        shell(shlex.join(self.command("bash", "-ec", own)))

    def command(self, *arguments):
        enter = ["nsenter", f"--target={self.first.pid}", "--net", "--uts", "--pid", "--mount"]
        return [*enter, f"--wd={self.folder}", *map(str, arguments)]

    def power_off(self):
        """End all its processes at once, without a word to any other host."""
        if self.parent.poll() is None:
            shell(f"ip link delete to{self.first.pid}")
            self.first.kill()
            self.parent.wait()
