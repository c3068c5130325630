"""Print what this build holds, voxelize a scan, check this machine, or tune for its card."""

import argparse
import sys
from pathlib import Path

import torch

from voxelops import _check, _scan, _tune, build_info


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m voxelops", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    scan = commands.add_parser("scan", help=_scan.__doc__)
    _scan.add_arguments(scan)
    check = commands.add_parser("check", help=_check.__doc__)
    check.add_argument("--rows", type=int, default=20_000, help="of each input; by default 20,000")
    tune = commands.add_parser("tune", help=_tune.__doc__)
    tune.add_argument(
        "log", nargs="?", type=Path, help="stderr under VOXELOPS_LOG=1; by default, common layers"
    )
    args = parser.parse_args()
    if args.command is None:
        print(_check.listed(build_info()))
        return 0
    if args.command == "scan":
        try:
            _scan.report(args)
        except (OSError, ValueError, ModuleNotFoundError) as error:
            parser.exit(1, f"error: {error}\n")
        return 0
    if args.command == "check":
        if args.rows < 1:
            check.error(f"--rows must be at least 1, got {args.rows}")
        return _check.report(_check.available_devices(), args.rows)
    if not torch.cuda.is_available():
        tune.error("torch sees no GPU")
    try:
        log = args.log and args.log.read_text(errors="replace")
        problems = _tune.logged_problems(log) if args.log else list(_tune.usual_problems())
        if not problems:
            tune.error(f"{args.log} names no convolution. Write it with VOXELOPS_LOG=1")
        _tune.tune(problems)
    except (OSError, ValueError) as error:
        tune.error(str(error))
    return 0


if __name__ == "__main__":
    sys.exit(main())
