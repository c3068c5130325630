"""torch's own checks on whichever operators the public functions reach, forward and backward."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.support import calls

pytestmark = pytest.mark.integration


class Recorder(TorchDispatchMode):
    """Keeps a copy of each operator's first arguments. Those of a backward pass need no grad."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        forward = torch._C._current_graph_task_id() < 0
        if op.namespace == "voxelops" and op not in self.calls:
            self.calls[op] = tree_map_only(
                torch.Tensor,
                lambda t: t.detach().clone().requires_grad_(forward and t.requires_grad),
                (args, kwargs or {}),
            )
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("maker", calls.MAKERS, ids=lambda maker: maker.__name__)
def test_opcheck(maker):
    function, arguments = maker(np.random.default_rng(0), 20)
    arguments = tree_map_only(torch.Tensor, calls.widened, arguments)
    with Recorder() as recorder:
        calls.run(function, arguments, "cpu")
    assert recorder.calls
    for op, (args, kwargs) in recorder.calls.items():
        assert set(torch.library.opcheck(op, args, kwargs).values()) == {"SUCCESS"}
