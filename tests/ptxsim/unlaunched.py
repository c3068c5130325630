"""`python -m tests.ptxsim.unlaunched FILE`: the kernels that PTXSIM_COVERAGE never saw launched."""

import sys
from pathlib import Path


def unlaunched(lines: list[str]) -> tuple[list[str], int]:
    """Their titles, and the number of all kernels."""
    events = {tuple(line.split("\t", 1)) for line in lines}
    titles = sorted(title for event, title in events if event == "registered")
    return [title for title in titles if ("launched", title) not in events], len(titles)


if __name__ == "__main__":
    left, count = unlaunched(Path(sys.argv[1]).read_text().splitlines())
    print(*(title[:300] for title in left), sep="\n")
    print(f"No test launches {len(left)} of {count} kernels.")
    sys.exit(bool(left) or not count)
