"""mmcv-lite's own sparse layers, on plain loops in place of its compiled module."""

import importlib
import itertools
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np
import torch


def indice_pairs(indices, _batch, out_shape, _shape, size, stride, padding, dilation, *kinds):
    """The output sites, and for each offset a list of input rows and one of output rows."""
    _, subm, transposed = kinds
    if subm:
        stride, padding = [1] * len(size), [k // 2 for k in size]
    rows = {tuple(site): row for row, site in enumerate(indices.tolist())} if subm else {}
    offsets = list(itertools.product(*map(range, size)))
    pairs = torch.full((len(offsets), 2, len(indices)), -1)
    counts = torch.zeros(len(offsets), dtype=torch.int64)
    for (k, offset), (row, site) in itertools.product(enumerate(offsets), enumerate(indices)):
        at, shift = site[1:].numpy(), np.multiply(offset, dilation) - padding
        out, rest = (at * stride + shift, 0) if transposed else np.divmod(at - shift, stride)
        key = (int(site[0]), *out.tolist())
        if (
            np.any(rest)
            or (out < 0).any()
            or (out >= out_shape).any()
            or (subm and key not in rows)
        ):
            continue
        pairs[k, :, counts[k]] = torch.tensor([row, rows.setdefault(key, len(rows))])
        counts[k] += 1
    return torch.tensor(list(rows), dtype=torch.int32), pairs, counts


def convolution(features, filters, pairs, counts, outputs):
    out = features.new_zeros(outputs, filters.shape[-1])
    for matrix, (source, target), count in zip(filters.flatten(0, -3), pairs, counts, strict=False):
        out = out.index_add(0, target[:count], features[source[:count]] @ matrix)
    return out


def maximum(features, pairs, counts, outputs):
    out = features.new_zeros(outputs, features.shape[1])
    for (source, target), count in zip(pairs, counts, strict=True):
        rows = target[:count]
        out = out.index_copy(0, rows, torch.maximum(out[rows], features[source[:count]]))
    return out


def own_layers():
    """Its files are imported again under another name, which the drop-ins leave alone."""
    import mmcv.ops
    from mmengine import registry

    name = "mmcv.own_ops"
    sys.modules[name] = package = ModuleType(name)
    package.__path__ = mmcv.ops.__path__
    with mock.patch.object(registry, "MODELS", registry.Registry("own")):
        parts = ["conv", "pool", "modules", "structure"]
        conv, pool, *others = (importlib.import_module(f"{name}.sparse_{part}") for part in parts)
    conv.ops.ext_module = SimpleNamespace(get_indice_pairs_3d_forward=indice_pairs)
    conv.Fsp = SimpleNamespace(
        indice_conv=convolution,
        indice_subm_conv=convolution,
        indice_inverse_conv=lambda x, w, pairs, *rest: convolution(x, w, pairs.flip(1), *rest),
    )
    pool.indice_maxpool = maximum
    return SimpleNamespace(
        **{k: v for part in (conv, pool, *others) for k, v in vars(part).items()}
    )
