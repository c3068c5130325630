"""Plain NumPy and dense torch versions of the ops, which share no code with the product."""

import itertools

import numpy as np
import torch


def voxelize(points, voxel_size, point_range, max_points, max_voxels=None):
    """Returns each voxel's kept points, its cell (slowest axis first) and each point's row."""
    ndim = len(voxel_size)
    size, limits = np.float32(voxel_size), np.float32(point_range)
    shape = np.floor(((limits[ndim:] - limits[:ndim]) / size).astype(np.float64) + 0.5)
    low, size = np.array(point_range[:ndim], points.dtype), np.array(voxel_size, points.dtype)
    with np.errstate(all="ignore"):
        cells = np.floor((points[:, :ndim] - low) / size)
    rows, members, point_voxel = {}, [], np.full(len(points), -1)
    for i in np.flatnonzero(((cells >= 0) & (cells < shape)).all(1)):
        cell = tuple(int(c) for c in cells[i, ::-1])
        if cell not in rows:
            if len(rows) == max_voxels:
                continue
            rows[cell] = len(rows)
            members.append([])
        point_voxel[i] = rows[cell]
        if len(members[rows[cell]]) != max_points:
            members[rows[cell]].append(i)
    return members, np.array(list(rows), np.int32).reshape(-1, ndim), point_voxel


def kernel_map(coords, out_shape, kind, kernel, stride, padding, dilation):
    """Returns the output sites and the [K, M] table."""
    sites = [tuple(row) for row in coords.tolist()]
    if kind == "submanifold":
        padding = [k // 2 * d for k, d in zip(kernel, dilation, strict=True)]
    offsets = list(itertools.product(*map(range, kernel)))
    links = {}
    for (row, site), (k, offset) in itertools.product(enumerate(sites), enumerate(offsets)):
        axes = list(zip(site[1:], offset, stride, padding, dilation, strict=True))
        if kind == "transposed":
            out = [c * s - p + o * d for c, o, s, p, d in axes]
        else:
            out = [(c + p - o * d) / s for c, o, s, p, d in axes]
        if all(x == int(x) and 0 <= x < n for x, n in zip(out, out_shape, strict=True)):
            links[k, (site[0], *map(int, out))] = row
    outputs = sites if kind == "submanifold" else sorted({site for _, site in links})
    table = [[links.get((k, site), -1) for site in outputs] for k in range(len(offsets))]
    return (
        np.array(outputs, np.int32).reshape(-1, 1 + len(out_shape)),
        np.array(table, np.int32).reshape(len(offsets), -1),
    )


def random_sites(rng, shape, count, batch_size=2):
    """Distinct sites in no order."""
    cells = batch_size * int(np.prod(shape))
    flat = rng.choice(cells, min(count, cells), replace=False)
    return torch.tensor(np.stack(np.unravel_index(flat, (batch_size, *shape)), 1)).int()


def random_window(rng, ndim, kind):
    """Keyword arguments for `kernel_map`, and a spatial shape that they fit."""
    largest = {1: 7, 2: 5, 3: 3, 4: 3}[ndim]
    kernel = rng.integers(1, largest + 1, ndim)
    stride, dilation = rng.integers(1, 4, ndim), rng.choice([1, 1, 2, 3], ndim)
    if kind == "submanifold":
        kernel, stride = kernel | 1, stride * 0 + 1
    if ndim == 4:
        dilation = np.minimum(dilation, 2)
    span = dilation * (kernel - 1)
    window = {"kernel_size": kernel, "stride": stride, "dilation": dilation}
    window["padding"] = span // 2 if kind == "submanifold" else rng.integers(0, span // 2 + 1)
    if kind == "transposed":
        window["output_padding"] = rng.integers(0, stride)
    shape = span + rng.integers(1, {1: 200, 2: 14, 3: 6, 4: 3}[ndim], ndim)
    return {name: tuple(sizes.tolist()) for name, sizes in window.items()}, tuple(shape.tolist())


def densify(features, coords, shape, batch_size=2, fill=0.0):
    dense = features.new_full((batch_size, *shape, features.shape[1]), fill)
    return dense.index_put(tuple(coords.long().T), features).movedim(-1, 1)


def sample(dense, coords):
    return dense.movedim(1, -1)[tuple(coords.long().T)]


def dense_conv(dense, weight, bias, groups, transposed, stride, padding, dilation, **window):
    """torch's convolution. It has no 4D one, which is a sum of 3D ones over the first axis."""
    ndim = dense.ndim - 2
    extra = window.get("output_padding", (0,) * ndim)
    if ndim < 4:
        return torch.convolution(
            dense, weight, bias, stride, padding, dilation, transposed, extra, groups
        )
    n, size, s, p, d = dense.shape[2], weight.shape[2], stride[0], padding[0], dilation[0]
    rest = stride[1:], padding[1:], dilation[1:], transposed, extra[1:], groups
    span = d * (size - 1) + 1
    count = (n - 1) * s - 2 * p + span + extra[0] if transposed else (n + 2 * p - span) // s + 1
    slices = [torch.convolution(0 * dense[:, :, 0], weight[:, :, 0], bias, *rest)] * count
    for i, k in itertools.product(range(n), range(size)):
        out = i * s - p + k * d if transposed else (i + p - k * d) / s
        if out == int(out) and 0 <= out < count:
            term = torch.convolution(dense[:, :, i], weight[:, :, k], None, *rest)
            slices[int(out)] = slices[int(out)] + term
    return torch.stack(slices, 2)


def find_rows(coords, wanted, shape):
    """The row of `coords` that equals each [..., 1 + D] site of `wanted`, or -1, by bisection."""
    coords, wanted = coords.long(), wanted.long()
    steps = torch.tensor([int(np.prod(shape[axis:])) for axis in range(len(shape) + 1)])
    inside = ((wanted[..., 1:] >= 0) & (wanted[..., 1:] < torch.tensor(shape))).all(-1)
    (ordered, rows), keys = (coords * steps).sum(1).sort(), (wanted * steps).sum(-1)
    at = torch.searchsorted(ordered, keys).clamp(max=len(rows) - 1)
    return torch.where(inside & (ordered[at] == keys), rows[at], -1)


def neighbors(coords, shape, out_coords, kernel, stride, padding):
    """The [K, M] table of an undilated convolution, for more sites than `kernel_map` can take."""
    offsets = torch.tensor([(0, *offset) for offset in itertools.product(*map(range, kernel))])
    corners = out_coords * torch.tensor([1, *stride]) - torch.tensor([0, *padding])
    return torch.stack([find_rows(coords, corners + offset, shape) for offset in offsets]).int()
