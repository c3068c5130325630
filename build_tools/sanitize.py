"""`python -m build_tools.sanitize [pytest options]`: the CPU's tests under ASan and UBSan."""

import os
import subprocess
import sys

from build_tools import ROOT, environment_with
from build_tools.compile import build
from build_tools.toolchain import compiler
from codegen.core.target import Target


def main() -> int:
    module = build(Target.CPU, sanitize=True)
    # Python is not instrumented, so the runtime has to load first, and libstdc++ with it for the
    # runtime to find the C++ exception machinery.
    libraries = [
        subprocess.check_output([*compiler(), f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    environment = {
        **os.environ,
        **environment_with([module]),
        "VOXELOPS_SANITIZE": "1",
        "VOXELOPS_CACHE_MIB": "0",  # a reused block is larger than its tensor
        "OMP_WAIT_POLICY": "passive",
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=2:"
        "allocator_may_return_null=1:max_allocation_size_mb=1024",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    options = sys.argv[1:] or ["--numprocesses=auto", "--maxprocesses=4"]
    # Capturing at the level of file descriptors would swallow a report.
    command = [sys.executable, "-m", "pytest", "-q", "--capture=sys"]
    selection = ["-m", "not integration and not cuda"]
    return subprocess.call([*command, *selection, *options], cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
