"""flash_attn and pointrope, against their definitions written out for one row at a time."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from voxelops.compat import flash_attn
from voxelops.compat.pointrope import pointrope


def attention(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    """Of one sequence, [length, heads, channels]."""
    out, (before, after) = torch.zeros_like(q), window_size
    for i, head in itertools.product(range(len(q)), range(q.shape[1])):
        at, source = i + len(k) - len(q), head // (q.shape[1] // k.shape[1])
        seen = [j for j in range(len(k)) if not (causal and j > at)]
        seen = [
            j for j in seen if (before < 0 or j >= at - before) and (after < 0 or j <= at + after)
        ]
        scores = k[seen, source] @ q[i, head] * (softmax_scale or q.shape[2] ** -0.5)
        out[i, head] = scores.softmax(0) @ v[seen, source]
    return out


def ends(lengths):
    return torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32)


def random(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"softmax_scale": 0.9},
        {"causal": True},
        {"window_size": (1, 2)},
        {"window_size": (-1, 1)},
        {"window_size": (2, 2), "causal": True},
    ],
    ids=str,
)
def test_sequences_of_any_lengths(options):
    queries, keys = [4, 4, 0, 5, 2, 3, 4], [4, 4, 2, 2, 6, 0, 4]
    q, kv = random(sum(queries), 4, 8), random(sum(keys), 2, 2, 8)
    got = flash_attn.flash_attn_varlen_kvpacked_func(
        q, kv, ends(queries), ends(keys), 5, 6, **options
    )
    parts = zip(q.split(queries), kv.split(keys), strict=True)
    wanted = torch.cat([attention(q, kv[:, 0], kv[:, 1], **options) for q, kv in parts])
    assert_close(got, wanted)
    grad = random(*q.shape).flip(0)
    assert_close(*(torch.autograd.grad(out, (q, kv), grad) for out in (got, wanted)))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_form_takes_its_options_by_position(dtype):
    qkv, options, cu = random(2, 5, 3, 2, 8).to(dtype), (0.0, 0.7, True), ends([5, 5])
    wanted = torch.stack([attention(*x.double().unbind(1), 0.7, True) for x in qkv]).to(dtype)
    rows = qkv.flatten(0, 1)
    for got in (
        flash_attn.flash_attn_func(*qkv.unbind(2), *options),
        flash_attn.flash_attn_kvpacked_func(qkv[:, :, 0], qkv[:, :, 1:], *options),
        flash_attn.flash_attn_qkvpacked_func(qkv, *options),
        flash_attn.flash_attn_varlen_func(*rows.unbind(1), cu, cu, 5, 5, *options),
        flash_attn.flash_attn_varlen_qkvpacked_func(rows, cu, 5, *options),
    ):
        assert_close(got.view(wanted.shape), wanted)


def test_dropout_keeps_the_mean():
    torch.manual_seed(0)
    out = flash_attn.flash_attn_qkvpacked_func(torch.ones(50, 16, 3, 2, 4), dropout_p=0.5)
    assert out.std() > 0.1
    assert abs(out.mean() - 1) < 0.05


def test_what_is_not_honoured_is_refused():
    qkv, attend = torch.ones(6, 3, 2, 8), flash_attn.flash_attn_varlen_qkvpacked_func
    refused = {"softcap": 5.0, "alibi_slopes": torch.ones(2), "return_attn_probs": True}
    for name, value in refused.items():
        with pytest.raises(NotImplementedError, match=name):
            attend(qkv, ends([6]), 6, **{name: value})
    with pytest.raises(TypeError, match="seqused_k"):
        attend(qkv, ends([6]), 6, seqused_k=None)
    with pytest.raises(ValueError, match="max_seqlen 4"):
        attend(qkv, ends([6]), 4)
    for lengths in ([7], [4, -1]):
        with pytest.raises(ValueError, match="must rise"):
            attend(qkv, ends(lengths), 7)
    with pytest.raises(ValueError, match="qkv must end in"):
        attend(qkv[:, :2], ends([6]), 6)
    assert attend(qkv, ends([4]), 4)[:, 0, 0].tolist() == [1, 1, 1, 1, 0, 0]
    assert attend(qkv[:0], ends([]), 4).shape == (0, 2, 8)


def test_pointrope_turns_each_pair_in_place():
    tokens = random(2, 3, 5, 18).detach().transpose(1, 2)
    positions, wanted = torch.arange(30).view(2, 5, 3) * 7, tokens.clone()
    for axis, pair in itertools.product(range(3), range(3)):
        u, v = 6 * axis + pair, 6 * axis + pair + 3
        angle = positions[..., axis, None].double() * 0.5 / 100 ** (pair / 3)
        turned = torch.complex(tokens[..., u], tokens[..., v]) * torch.exp(1j * angle)
        wanted[..., u], wanted[..., v] = turned.real, turned.imag
    pointrope(tokens, positions, 100.0, 0.5)
    assert_close(tokens, wanted)
    with pytest.raises(ValueError, match="multiple of 6"):
        pointrope(tokens[..., :16], positions, 100.0, 1.0)
