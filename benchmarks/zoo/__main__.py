"""Build one config of each model family, predict, and take a training step, on one CPU thread."""

import argparse
import importlib
import multiprocessing
import sys
import traceback
import warnings
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch

import voxelops.compat
from benchmarks.zoo.scene import CROP, PROPOSALS, Subject

ZOOS = {"mmdetection3d": "mmdetection3d", "OpenPCDet": "openpcdet", "Pointcept": "pointcept"}
QUICK = ["VoteNet", "3DSSD", "PointNet++", "Part-A2", "PointRCNN"]


def exercise(subject: Subject) -> None:
    model = subject.model
    model.eval()  # ImVoteNet's returns nothing
    with torch.no_grad():
        if not all(result.isfinite().all() for result in subject.predict()):
            raise ArithmeticError("a prediction is not finite")
    model.train()
    loss = subject.loss()
    loss.backward()
    grads = [weight.grad for weight in model.parameters() if weight.grad is not None]
    if not (loss.isfinite() and all(grad.isfinite().all() for grad in grads)):
        raise ArithmeticError("the loss or a gradient is not finite")
    if not any(grad.any() for grad in grads[:3]):
        raise ArithmeticError("no gradient reaches the first layers")
    torch.optim.SGD(model.parameters(), 1e-4).step()


def report(zoo: Any, label: str, name: str, options: argparse.Namespace) -> None:
    """Prints a row of the table, and fails the process if the model fails."""
    torch.manual_seed(0)
    np.random.seed(0)
    try:
        with redirect_stdout(sys.stderr):
            exercise(zoo.build(name, not options.full))
    except Exception as error:
        if options.verbose:
            traceback.print_exc()
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:120]
        print(f"| {label} | {name} | {reason} |", flush=True)
        sys.exit(1)
    print(f"| {label} | {name} | pass |", flush=True)


def apart(target: Any, *arguments: Any) -> int:
    """Runs it in a copy of this process, and returns its exit status."""
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.start()
    process.join()
    return process.exitcode or 0


def run_zoo(label: str, checkout: Path | None, options: argparse.Namespace) -> None:
    """Imports a zoo once, and gives each of its models a process."""
    zoo = importlib.import_module(f"benchmarks.zoo.{ZOOS[label]}")
    names = [name for name in zoo.MODELS if not options.models or name in options.models]
    if not checkout:
        for name in [name for name in names if name in zoo.IN_CHECKOUT]:
            names.remove(name)
            print(f"| {label} | {name} | not run: it needs --mmdetection3d |", flush=True)
    if names:
        with redirect_stdout(sys.stderr):
            zoo.load(checkout)
    statuses = {name: apart(report, zoo, label, name, options) for name in names}
    for name, status in statuses.items():
        if status < 0:
            print(f"| {label} | {name} | ended by signal {-status} |")
    sys.exit(any(statuses.values()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("models", nargs="*", help="only these, as the table names them")
    parser.add_argument("--openpcdet", type=Path, help="a checkout, with nothing built")
    parser.add_argument("--pointcept", type=Path, help="a checkout, with nothing built")
    parser.add_argument("--mmdetection3d", type=Path, help="a checkout, for its project TR3D")
    parser.add_argument("--no-mmdetection3d", action="store_true", help="leave the installed one")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(QUICK)}")
    parser.add_argument("--full", action="store_true", help="keep the configs' sizes")
    parser.add_argument("--verbose", action="store_true", help="show warnings and tracebacks")
    options = parser.parse_args()
    options.models += QUICK * options.quick
    zoos = {} if options.no_mmdetection3d else {"mmdetection3d": None}
    for label, module in ZOOS.items():
        checkout = getattr(options, module)
        if checkout and not (checkout / "README.md").exists():
            parser.error(f"{checkout} is no checkout of {label}")
        zoos |= {label: checkout.resolve()} if checkout else {}
    known = {n for z in zoos for n in importlib.import_module(f"benchmarks.zoo.{ZOOS[z]}").MODELS}
    if unknown := [name for name in options.models if name not in known]:
        parser.error(f"there is no {unknown[0]} among {', '.join(sorted(known))}")

    if not options.verbose:
        warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    voxelops.compat.install()
    if not options.full:
        print(f"Ranges are cropped to {CROP} m, and second stages to {PROPOSALS} proposals.\n")
    print("| Zoo | Model | Result |")
    print("|---|---|---|", flush=True)
    statuses = [apart(run_zoo, label, checkout, options) for label, checkout in zoos.items()]
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
