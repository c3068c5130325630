"""What the generator writes for a kernel."""

import re
from pathlib import Path

import pytest

from codegen import FAMILIES
from codegen.core.kernel import Loop, every, headers
from codegen.core.target import Target


class AddOne(Loop):
    variants = every(T=["float", "int64_t"], STEP=[1], TWICE=[False, True])
    on_cpu = True
    arguments = "T* values"

    def body(self):
        yield """
            const T first = values[i] + STEP;

            values[i] = first;
        """
        if self.TWICE:
            yield "values[i] += STEP;"


@pytest.mark.parametrize("target", Target)
def test_each_statement_points_at_the_line_that_yields_it(target):
    source, number, seen = Path(__file__).read_text().splitlines(), 0, 0
    for line in headers("demo", [AddOne], target)["kernels"].splitlines():
        if directive := re.match(r' *#line (\d+) "(.*)"', line):
            assert Path(directive[2]) == Path(__file__)
            number = int(directive[1])
            continue
        if "values[i]" in line:
            assert line.strip() in source[number - 1]
            seen += 1
        number += 1
    assert seen == 10


def test_each_variant_is_a_named_function():
    text = headers("demo", [AddOne], Target.CUDA)["kernels"]
    assert re.findall(r"__global__ .* void (\w+)\(", text) == [
        f"add_one_{kind}_step1{twice}" for kind in ("f32", "i64") for twice in ("", "_twice")
    ]


def test_no_two_kernels_share_a_name():
    kinds = [kind for family in FAMILIES for kind in family.kernels]
    names = [kind(variant).name for kind in kinds for variant in kind.variants]
    assert sorted(names) == sorted(set(names))
