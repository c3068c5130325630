"""Ctrl-C ends a suppression that would run for a very long time."""

import pytest

from tests.support.processes import python

# Every pair overlaps and no box is suppressed, so there are 2 × 10¹⁰ overlaps to compute.
PROGRAM = """
import os, signal, sys, threading, torch, voxelops

name, threads, grouped = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "True"
torch.set_num_threads(threads)
torch.manual_seed(0)
boxes, scores = torch.rand(200_000, 4 if name == "nms" else 5), torch.rand(200_000)
boxes[:, 2:4] += 2
groups = torch.arange(len(boxes)) % 2 if grouped else None

signal.alarm(90)  # ends this process even if the test run is gone
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    getattr(voxelops, name)(boxes, scores, 0.9999, groups=groups)
except KeyboardInterrupt:
    print(getattr(voxelops, name)(boxes[:1].repeat(2, 1), torch.arange(2.0), 0.5).tolist())
"""


@pytest.mark.integration
@pytest.mark.parametrize(
    ("name", "threads", "grouped"),
    [("nms_rotated", 1, False), ("nms_rotated", 2, True)],
)
def test_a_long_suppression_stops_and_the_next_one_works(name, threads, grouped):
    assert python("-c", PROGRAM, name, threads, grouped, timeout=100).stdout == "[1]\n"
