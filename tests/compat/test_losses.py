"""mmcv's focal losses and soft NMS."""

from functools import partial

import numpy as np
import pytest
import torch

from tests.compat.comparing import filled, on, same
from tests.support import box_references
from tests.support import peer_references as rules
from tests.support.internals import drop_in
from voxelops.compat import mmcv

EXT = drop_in("mmcv._ext")
LOGITS = np.random.default_rng(0).normal(0, 3, (6, 4))
OPTIONS = {"gamma": 1.5, "alpha": 0.3}


def check_loss(function, target, weight, losses, slopes):
    for reduction, scale in {"sum": 1, "mean": 1 / 6}.items():
        x = torch.tensor(LOGITS, requires_grad=True)
        loss = function(x, target, 1.5, 0.3, weight if len(weight) else None, reduction)
        same(loss, losses.sum() * scale)
        same(torch.autograd.grad(loss, x)[0], slopes * scale)


@pytest.mark.parametrize("weight", [[], [1, 2, 3, 0.5]])
def test_sigmoid_focal_loss(weight):
    target = np.array([0, 3, 4, 1, 1, 4])
    hit = target[:, None] == np.arange(4)
    sign = np.where(hit, 1, -1)
    scale = np.where(hit, 0.3, 0.7) * np.array([*(weight or [1] * 4), 1])[target, None]
    losses, slopes = rules.focal(1 / (1 + np.exp(-sign * LOGITS)), 1.5)
    losses, slopes = losses * scale, slopes * sign * scale
    given = on("cpu", LOGITS, target, weight)
    check_loss(mmcv.sigmoid_focal_loss, *given[1:], losses, slopes)
    filled("cpu", partial(EXT.sigmoid_focal_loss_forward, *given, **OPTIONS), losses)
    filled("cpu", partial(EXT.sigmoid_focal_loss_backward, *given, **OPTIONS), slopes)


@pytest.mark.parametrize("weight", [[], [1, 2, 3, 0.5]])
def test_softmax_focal_loss(weight):
    target, shares = np.array([0, 3, -1, 1, 1, 2]), np.exp(LOGITS) / np.exp(LOGITS).sum(1)[:, None]
    p, scale = shares[range(6), target], 0.3 * np.array([*(weight or [1] * 4), 0])[target]
    losses, slopes = rules.focal(p, 1.5)
    slopes = (slopes * scale / (1 - p))[:, None] * (np.eye(4)[target] - shares)
    given = on("cpu", shares, target, weight)
    check_loss(mmcv.softmax_focal_loss, *given[1:], losses * scale, slopes)
    filled("cpu", partial(EXT.softmax_focal_loss_forward, *given, **OPTIONS), losses * scale)
    filled("cpu", partial(EXT.softmax_focal_loss_backward, *given, None, **OPTIONS), slopes)


@pytest.mark.parametrize("function", [mmcv.sigmoid_focal_loss, mmcv.softmax_focal_loss])
def test_certain_answers_have_finite_gradients(function):
    x = torch.tensor([[200.0, -200], [200, -200]], dtype=torch.half, requires_grad=True)
    loss = function(x, torch.tensor([0, 1]), 0.5)
    assert loss.dtype == torch.half
    assert torch.autograd.grad(loss, x)[0].isfinite().all()


@pytest.mark.parametrize(("number", "method"), [(0, "naive"), (1, "linear"), (2, "gaussian")])
def test_soft_nms(number, method):
    boxes = np.float32(box_references.scene(40, 4, side=8))
    scores = np.random.default_rng(0).random(40, np.float32)
    options = {"iou_threshold": 0.2, "sigma": 0.4, "min_score": 0.1, "offset": number % 2}

    def rule(rows):
        kept, lowered = rules.soft_nms(boxes[rows], scores[rows], 0.2, 0.4, 0.1, method, number % 2)
        return np.column_stack([boxes[rows[kept]], lowered]), rows[kept]

    dets, keep = rule(np.arange(40))
    assert len(keep) < 40
    for found, expected in zip(
        mmcv.soft_nms(boxes, scores, method=method, **options), (dets, keep), strict=True
    ):
        same(torch.from_numpy(found), expected)
    given, out = on("cpu", boxes, scores), torch.zeros(40, 5)
    same(EXT.softnms(*given, out, method=number, **options), keep)
    same(out[: len(keep)], dets)

    parts = rule(np.arange(0, 40, 2)), rule(np.arange(1, 40, 2))
    dets, keep = map(np.concatenate, zip(*parts, strict=True))
    config = options | {"type": "soft_nms", "method": method, "max_num": 9}
    found, best = (
        mmcv.batched_nms(*given, torch.arange(40) % 2, config),
        np.argsort(-dets[:, 4])[:9],
    )
    same(found[0], dets[best])
    same(found[1], keep[best])
