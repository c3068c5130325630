"""Other processes, for programs and for calls that might crash or hang."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import traceback
import warnings

import torch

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


def in_fork(function, timeout=60):
    """Runs `function(say)` in a forked child.

    Fails if the child raises, crashes or hangs, with the last thing that it passed to `say`.
    """
    context = multiprocessing.get_context("fork")
    note = context.RawArray("c", 4000)

    def say(text):
        note.value = text.encode()[: len(note) - 1]

    def main():
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        torch.set_num_threads(1)  # torch's own thread pool does not survive a fork
        try:
            function(say)
        except BaseException:
            say(f"{note.value.decode()}\n{traceback.format_exc()[-3000:]}")
            os._exit(1)
        os._exit(0)

    child = context.Process(target=main)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")
        child.start()
    child.join(timeout)
    status = child.exitcode
    child.kill()
    child.join()
    last = note.value.decode(errors="replace")
    assert status is not None, f"hung: {last}"
    assert status >= 0, f"crashed with {signal.Signals(-status).name}: {last}"
    assert status == 0, last
