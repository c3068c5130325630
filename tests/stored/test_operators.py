"""The operators that stored programs name, called directly."""

import pytest
import torch

from tests.stored.operator_calls import CALLS, operator
from tests.stored.releases import described


def test_every_released_operator_has_a_call():
    released = {schema.partition("(")[0] for schema in described("v1")["schemas"]}
    assert {f"voxelops::{name.split()[0]}" for name in CALLS} == released


@pytest.mark.integration
@pytest.mark.parametrize("name", CALLS)
def test_opcheck(name):
    checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
    # torch's partitioner fails on padded voxels in this check, though not in `torch.compile`.
    checks += [] if name == "voxelize" else ["test_aot_dispatch_dynamic"]
    outcomes = torch.library.opcheck(operator(name), CALLS[name](), test_utils=checks)
    assert set(outcomes.values()) == {"SUCCESS"}
