"""Awkward changes to the arguments of a valid call, and the errors that each one makes due."""

import re
from typing import NamedTuple

import numpy as np
import torch

from tests.support import calls
from tests.support import composed_calls as composed
from tests.support.calls import pick

EXTREMES = [-1, 0, 1, 2**31 - 1, 2**31, -(2**31), 2**63 - 1, -(2**63)]
DTYPES = [*calls.FLOATS, torch.int64, torch.int32, torch.uint8, torch.bool, torch.complex64]
# A tensor's layout makes no error due, and its values only those that `value_error` finds.
EXCUSES = {
    "layout": set(),
    "values": set(),
    "shape": {ValueError},
    "dtype": {TypeError},
    "device": {ValueError},
    "setting": {ValueError, TypeError, MemoryError},
}
# What the arguments that the makers pack or rename are called in messages.
OTHER_NAMES = ["voxel_size", "point_range", "grid", "coords", "spatial_shape", "shape", "keys"]
OTHER_NAMES += ["values", "map", "neighbors", "tensors", "kernel_size", "in_coords", "src"]
OTHER_NAMES += ["coordinates"]


def with_odd_values(rng, x):
    x = x.clone(memory_format=torch.contiguous_format)
    for at in rng.integers(0, x.numel(), 3) if x.numel() and not x.is_meta else []:
        if x.is_floating_point():
            huge = 1e30 * rng.uniform(1, 9)  # equal ones could cancel, and leave only rounding
            value = torch.tensor(pick(rng, np.nan, np.inf, -np.inf, huge, -huge, 1e-40, -0.0))
        else:
            value = torch.tensor(pick(rng, *EXTREMES))
        x.view(-1)[at] = value.to(x.dtype)
    return x


def _misaligned(x):
    return torch.cat([x.flatten()[:1], x.flatten()])[min(1, x.numel()) :].view(x.shape)


def _reshaped(rng, x):
    return pick(rng, x[1:], x[..., 1:], x[:0], x[..., :0], x[None], x.flatten(), x.sum().to(x))


def _tensor(rng, x):
    if x.ndim == 0:
        return "shape", x[None]
    kind, make = pick(
        rng,
        *[("values", lambda: with_odd_values(rng, x))] * 5,
        ("values", lambda: x[:1].expand(x.shape)),
        ("values", lambda: x[..., :1].expand(x.shape)),
        ("layout", lambda: torch.stack([x, x], -1)[..., 0]),
        ("layout", lambda: _misaligned(x)),
        ("layout", lambda: x.transpose(0, -1).contiguous().transpose(0, -1)),
        ("shape", lambda: _reshaped(rng, x)),
        ("dtype", lambda: x.to(pick(rng, *DTYPES))),
        ("device", lambda: x.to("meta")) if rng.random() < 0.3 else ("layout", lambda: x),
    )
    return kind, make()


def _setting(rng, value):
    if isinstance(value, (tuple, list)) and value and rng.random() < 0.8:
        at = rng.integers(len(value))
        return [*value[:at], _setting(rng, value[at]), *value[at + 1 :]]
    return pick(rng, *EXTREMES, 10**30, 2.5, np.nan, np.inf, None, "other", ())


def changed(rng, value):
    """The kind of change, as a key of `EXCUSES`, and the new value."""
    if isinstance(value, torch.Tensor):
        return _tensor(rng, value)
    return "setting", _setting(rng, value)


def _outside(values, low, high):
    values = values.numpy()
    return bool(((values < low) | (values >= np.array(high))).any())


def _too_wide(cells):
    """Whether a box around these rows has a side past int32."""
    cells = cells.double()
    return len(cells) > 0 and bool((cells.amax(0) - cells.amin(0)).max() >= 2**31 - 1)


def _bad_sites(coords, shape, batch_size):
    if shape is None:
        if _outside(coords[:, 0], 0, batch_size) or _outside(coords, -(2**31), 2**31 - 1):
            return True
        if _too_wide(coords):
            return True
    elif _outside(coords, 0, [batch_size or 2**31 - 1, *shape]):
        return True
    return len({tuple(row) for row in coords.tolist()}) < len(coords)


def value_error(maker, a):
    """The error that the integers in arguments of the right shapes and types call for, or None."""
    if maker is calls.gather and _outside(a["index"], -1, len(a["src"])):
        return IndexError
    if maker is calls.scatter and _outside(a["index"], -1, a["size"]):
        return IndexError
    if maker is calls.gather_points and _outside(a["index"], 0, a["features"].shape[2]):
        return IndexError
    if maker is calls.hand_made_map:
        if _outside(a["neighbors"], -1, len(a["coords"])):
            return IndexError
        used = [[row for row in rows if row >= 0] for rows in a["neighbors"].tolist()]
        bad = any(len(set(rows)) < len(rows) for rows in used)
    elif maker in (calls.sparse_tensor, calls.sparse_toolkit):
        bad = any(_bad_sites(a[name], a["shape"], 2) for name in ("coords", "other"))
    elif maker in (calls.trained, calls.frozen, calls.quantized, *composed.ON_SITES):
        bad = _bad_sites(a["coords"], a["shape"], 2)
    elif maker in (composed.from_points, composed.voxel_layers):
        places = a["points"][:, :3].double()
        places = places[places.isfinite().all(1)]
        if maker is composed.from_points:
            bad = (places.abs() > 1e20).any()
        else:
            bad = not len(places) or _too_wide(places)
    elif a.get("grid_sizes") is not None:
        bad = _outside(a["grid_sizes"], 0, np.array(a["shape"]) + 1)
    else:
        bad = a.get("check") and _bad_sites(a["coords"], a["spatial_shape"], a["batch_size"])
    return ValueError if bad else None


class Refusal(NamedTuple):
    kind: type
    message: str


def outcome(function, arguments, device):
    """The results or a `Refusal`. Errors of other kinds pass through."""
    try:
        return calls.run(function, arguments, device)
    except (ValueError, TypeError, IndexError) as error:
        kind = next(k for k in (ValueError, TypeError, IndexError) if isinstance(error, k))
        return Refusal(kind, str(error))
    except (RuntimeError, MemoryError) as error:
        too_much = re.search("can't allocate|size calculation overflowed|out of memory", str(error))
        if isinstance(error, RuntimeError) and not too_much:
            raise
        return Refusal(MemoryError, str(error))


def assert_due(result, maker, arguments, kinds):
    """After changes of these kinds, a call raises what it should, in words about its arguments."""
    raised = result.kind if isinstance(result, Refusal) else None
    excused = set().union(*(EXCUSES[kind] for kind in kinds))
    if not excused:
        assert raised is value_error(maker, arguments), result
    elif raised is not None:
        if maker in (calls.gather, calls.scatter, calls.gather_points, calls.hand_made_map):
            excused.add(IndexError)  # rows that an index names may be gone
        if maker is calls.gather and arguments["src"].dtype == torch.bool:
            excused.add(ValueError)  # which cannot hold the fill
        if "values" in kinds:
            excused.add(ValueError)
        assert raised in excused, result
    if raised not in (None, MemoryError):
        assert re.search(rf"\b({'|'.join([*arguments, *OTHER_NAMES])})\b", result.message), result
        assert "incompatible function arguments" not in result.message
