"""Print what this build holds, or check every op on this machine's devices."""

import argparse
import sys

from voxelops import _check, build_info


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m voxelops", description=__doc__)
    check = parser.add_subparsers(dest="command").add_parser("check", help=_check.__doc__)
    check.add_argument("--rows", type=int, default=20_000, help="of each input; by default 20,000")
    args = parser.parse_args()
    if args.command is None:
        print(_check.listed(build_info()))
        return 0
    if args.rows < 1:
        check.error(f"--rows must be at least 1, got {args.rows}")
    return _check.report(_check.available_devices(), args.rows)


if __name__ == "__main__":
    sys.exit(main())
