"""Other processes, for programs and for calls that might crash or hang."""

import os
import subprocess
import sys

from tests.support import ROOT


def python(*arguments, status=0, timeout=600, **environment):
    """Runs Python in the repository's root, and returns the finished process."""
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stderr
    return done


def torchrun(*arguments):
    """Runs a module on two ranks that meet on the loopback interface, and returns their output."""
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", *loopback]
    return python(*launcher, "-m", *arguments).stdout
