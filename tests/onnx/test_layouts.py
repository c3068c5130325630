"""What the binding keeps between calls: a table's plan for one run, a weight's for the session."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from onnx import helper

from build_tools import ROOT
from build_tools.headers import third_party_headers
from build_tools.toolchain import compiler
from tests.support import sessions

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path, source = tmp_path_factory.mktemp("probe") / "probe.so", Path(__file__).parent / "probe.cc"
    flags = ["-std=c++17", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{ROOT / 'include'}"]
    command = [*compiler(), *flags, "-isystem", third_party_headers(), source, "-o", path]
    subprocess.run(command, check=True)
    return path


@pytest.fixture
def probe(library):
    """`probe(writer)` opens a graph in which that node writes a table, and three others use it."""

    def opened(writer):
        ours, names = {"domain": sessions.DOMAIN, "version": 1}, ["a", "b", "c"]
        nodes = [helper.make_node("use", ["table"], [name], tag=0, **ours) for name in names]
        constants = [] if writer else [sessions.constant("table", torch.tensor([7]))]
        if writer:
            nodes.insert(
                0, helper.make_node(writer, ["x"], ["table"], **ours if writer == "make" else {})
            )
        x, table, *outputs = (sessions.typed(n, torch.int64) for n in ("x", "table", *names))
        model = sessions.model_of(nodes, [x], outputs, constants, [table])
        return sessions.session(model, library, optimize=False)

    return opened


def uses(session, value):
    """The layouts that the three nodes had, and how many of them derived theirs."""
    results = torch.stack(sessions.run(session, torch.tensor([value])))
    return results[:, 0].tolist(), 3 - int(results[:, 1].sum())


def test_a_plan_is_derived_once_in_each_run(probe):
    session, other = probe("make"), probe("make")
    for value in range(4):
        assert uses(session, value) == uses(other, value) == ([value] * 3, 1)


def test_a_run_that_fails_leaves_nothing_stale(probe):
    session = probe("make")
    for value in range(20):
        with pytest.raises(Exception, match="negative"):
            uses(session, -1)
        assert uses(session, value) == ([value] * 3, 1)


def test_runs_at_once_keep_their_plans_apart(probe):
    session = probe("make")
    with ThreadPoolExecutor(4) as callers:
        found = list(callers.map(uses, [session] * 400, range(400)))
    assert found == [([value] * 3, 1) for value in range(400)]


def test_nothing_is_kept_for_what_another_operator_wrote(probe):
    session = probe("Abs")
    for value in range(3):
        assert uses(session, value) == ([value] * 3, 3)


def test_a_constant_is_packed_in_the_first_run_only(probe):
    session = probe(None)
    assert [uses(session, 0) for _ in range(3)] == [([7] * 3, 3), ([7] * 3, 0), ([7] * 3, 0)]


@pytest.mark.parametrize("threads", [1, 2])
def test_tasks_run_on_the_sessions_threads(library, threads):
    node = helper.make_node("meet", ["x"], ["seen"], domain=sessions.DOMAIN, version=1)
    x, seen = (sessions.typed(name, torch.int64) for name in ("x", "seen"))
    session = sessions.session(sessions.model_of([node], [x], [seen]), library, threads)
    expected = min(threads, os.cpu_count())
    assert sessions.run(session, torch.tensor([expected]))[0].item() == expected
