"""Run every op on each device, forward and backward, and compare with the CPU's plainest code."""

import platform
import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from voxelops._check.cases import all_cases
from voxelops._check.running import outcome, reference
from voxelops._runtime import extensions, native
from voxelops._runtime.info import build_info


def available_devices() -> list[torch.device]:
    """A GPU counts even if the build has no CUDA, so that the check says so."""
    gpus = (torch.device("cuda", index) for index in range(torch.cuda.device_count()))
    return [torch.device("cpu"), *gpus]


def listed(facts: Mapping[str, Any]) -> str:
    return "\n".join(
        f"{key}: {(', '.join(value) or 'none') if isinstance(value, list) else value}"
        for key, value in facts.items()
    )


def _facts(devices: Sequence[torch.device]) -> dict[str, Any]:
    facts = build_info() | {"platform": platform.platform(), "python": platform.python_version()}
    facts |= {"torch": torch.__version__, "torch_cuda": torch.version.cuda or "none"}
    if extensions.has_cuda():
        versions = native.module_for("cuda").versions()
        for name, number in zip(("cuda_runtime", "cuda_driver"), versions, strict=True):
            facts[name] = f"{number // 1000}.{number % 1000 // 10}" if number else "none"
    for device in devices:
        if device.type == "cuda":
            try:
                card = torch.cuda.get_device_properties(device)
                facts[str(device)] = f"{card.name}, compute capability {card.major}.{card.minor}"
            except RuntimeError as error:
                facts[str(device)] = str(error)
    return facts


def report(devices: Sequence[torch.device], rows: int) -> int:
    """Print the facts and a table in Markdown, and return the exit status."""
    start, columns = time.perf_counter(), [str(device) for device in devices]
    print(f"```\n{listed(_facts(devices))}\n```\n")
    print(f"Milliseconds for a second run, forward and backward, on about {rows:,} rows.\n")
    print(f"| Case | {' | '.join(columns)} |")
    print("|---|" + "--:|" * len(devices))
    faults: dict[str, list[str]] = {}
    for case in all_cases(rows):
        # The row is printed in pieces, so that a crash shows where it happened.
        print(f"| {case.name} |", end="", flush=True)
        expected = reference(case)
        for device in devices:
            found = outcome(case, device, expected)
            if isinstance(found, str):
                faults.setdefault(f"On {device}, {found}", []).append(case.name)
            print(" FAILED |" if isinstance(found, str) else f" {found:.2f} |", end="", flush=True)
        print()
    print()
    for fault, names in faults.items():
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        print(f"- {names[0]}{others}: {fault}")
    verdict = f"{sum(map(len, faults.values()))} FAILED" if faults else "All passed"
    print(f"{verdict} on {', '.join(columns)}, in {time.perf_counter() - start:.0f} s.")
    if extensions.has_cuda() and columns == ["cpu"]:
        print("torch sees no GPU, so the CUDA kernels were not checked.")
    return int(bool(faults))
