"""Several machines on one, from Linux's namespaces: a network with only loopback, and hosts that share no folder."""

import ctypes
import fcntl
import os
import socket
import struct
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest
from servers import end, wait_until

_NEW_NETWORK, _SET_FLAGS, _UP = 0x40000000, 0x8914, 0x1
_NAMES = ("head", "second", "third")


def require_namespaces():
    if subprocess.call(["unshare", "--net", "--mount", "--pid", "--fork", "true"], stderr=subprocess.DEVNULL):
        (pytest.fail if os.environ.get("CBMLAB_TEST_STRICT") else pytest.skip)("namespaces need root")


@contextmanager
def private_network():
    """For this thread and all that it starts. Nothing outside can be reached from it, nor reach it."""
    require_namespaces()
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(_NEW_NETWORK) == 0
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
            yield
        finally:
            assert libc.setns(before.fileno(), _NEW_NETWORK) == 0


class Machine:
    """Its `home` is at the same path as every other machine's, and is its own. From outside, that is `disk`."""

    def __init__(self, name, root, variables):
        self.name, self.address = name, f"127.0.0.{_NAMES.index(name) + 2}"
        self.home, self.disk = root / "h", root / "disks" / name
        (self.disk / "tmp").mkdir(parents=True)
        (self.disk / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"127.0.0.{n} {host}\n" for n, host in enumerate(_NAMES, 2))
        )
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
        accounts = [f"root::0:0::{self.home}:/bin/bash", *others, "sshd:x:990:990::/:/bin/false", ""]
        (self.disk / "passwd").write_text("\n".join(accounts))
        self.variables = os.environ | {"HOME": str(self.home), "TMPDIR": f"{self.home}/tmp"} | variables
        for shared in ("XDG_CACHE_HOME", "CBMLAB_CACHE"):
            self.variables.pop(shared, None)
        boot = """hostname $1 && mount --bind $2 $3 && mount -t tmpfs none $4 && mount --bind $3/hosts /etc/hosts &&
            mount --bind $3/passwd /etc/passwd && touch $3/up && while sleep 1000; do :; done"""
        unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--uts"]
        self._outer = psutil.Popen([*unshare, "bash", "-c", boot, "-", name, self.disk, self.home, self.disk.parent])
        wait_until((self.disk / "up").exists, 20)
        (self._first,) = self._outer.children()

    def command(self, *words):
        return [
            "nsenter",
            f"--target={self._first.pid}",
            "--pid",
            "--mount",
            "--uts",
            f"--wdns={self.home}",
            *map(str, words),
        ]

    def run(self, *words, check=True, **variables):
        with tempfile.TemporaryFile("w+") as log:  # A pipe would stay open for as long as any daemon that it starts.
            options = {"env": self.variables | variables, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            status = subprocess.call(self.command(*words), timeout=900, **options)
            log.seek(0)
            said = log.read()
        assert bool(status) != check, said[-6000:]
        return said

    def power_off(self):
        """Every process of the machine ends with its first."""
        end([self._first, self._outer])
        self._outer.wait()


@contextmanager
def machines():
    """Gives a function that boots one. The folder's name is short, since Ray's sockets lie in it."""
    with tempfile.TemporaryDirectory(prefix="m", ignore_cleanup_errors=True) as root, ExitStack() as booted:
        Path(root, "h").mkdir()

        def boot(name, **variables):
            machine = Machine(name, Path(root), variables)
            booted.callback(machine.power_off)
            return machine

        yield boot
