"""The sync counter sees each way of waiting, wherever it is planted."""

import numpy as np
import pytest
import torch

import voxelops

WAITING = {
    "equal": lambda t: torch.equal(t, t),
    "equal method": lambda t: t.equal(t),
    "allclose": lambda t: torch.allclose(t, t),
    "tolist": lambda t: t.tolist(),
    "item": lambda t: t.sum().item(),
    "bool": lambda t: bool(t.any()),
    "if": lambda t: 1 if t[0] > 0 else 2,
    "int": lambda t: int(t[0]),
    "float": lambda t: float(t[0]),
    "range": lambda t: range(t[1]),
    "in": lambda t: 2 in t,
    "cpu": lambda t: t.cpu(),
    "cpu, then read": lambda t: t.cpu().tolist(),
    "to": lambda t: t.to("cpu"),
    "numpy": lambda t: t.numpy(),
    "asarray": np.asarray,
    "nonzero": lambda t: t.nonzero(),
    "where": lambda t: torch.where(t > 0),
    "mask": lambda t: t[t > 0],
    "mask among indices": lambda t: t[None][:, t > 0],
    "masked assignment": lambda t: t.clone().__setitem__(t > 1, t[:2]),
    "masked_select": lambda t: t.masked_select(t > 0),
    "unique": lambda t: t.unique(),
    "bincount": lambda t: torch.bincount(t),
    "repeat_interleave": lambda t: t.repeat_interleave(t),
}
FREE = {
    "arithmetic": lambda t: torch.where(t > 0, t, 0).sum().to(t.device, torch.float32),
    "indexing": lambda t: (t[t], t[1:], len(t), t.repeat_interleave(2)),
    "copy on its way": lambda t: t.to("cpu", non_blocking=True),
    "masked fill": lambda t: t.clone().__setitem__(t > 1, 0),
    "host tensor": lambda t: torch.tensor(2.0, device="cpu").to(torch.half).view(-1).item(),
}


@pytest.mark.parametrize("name", WAITING | FREE)
def test_torch_calls(count_syncs, name):
    values = torch.arange(4)
    assert count_syncs(lambda: (WAITING | FREE)[name](values)) == (name in WAITING)


def test_a_wait_inside_an_operator_and_its_backward(count_syncs):
    @torch.library.custom_op("planted::waiting", mutates_args=())
    def waiting(x: torch.Tensor) -> torch.Tensor:
        return x * x.tolist()[0]

    waiting.register_autograd(lambda _, grad: grad * torch.equal(grad, grad))
    x = torch.ones(2, requires_grad=True)
    waiting(x)  # the first call imports more of torch
    assert count_syncs(lambda: waiting(x).sum().backward()) == 2


def test_native_and_torch_waits_add_up(count_syncs):
    coords = torch.randint(0, 3, (9, 2))
    assert count_syncs(lambda: voxelops.unique_coords(coords)[0].tolist()) == 2


def test_torch_is_left_as_it_was(count_syncs):
    before = torch.equal, torch.Tensor.tolist, torch.Tensor.__getitem__, torch.Tensor.unique
    assert count_syncs(lambda: None) == 0
    assert before == (
        torch.equal,
        torch.Tensor.tolist,
        torch.Tensor.__getitem__,
        torch.Tensor.unique,
    )
