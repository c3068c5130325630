"""spconv 2.3's API on voxelops. Checkpoints load in both directions and give the same outputs.

Deliberate differences:

- The output rows of strided and transposed layers are sorted, on both devices.
- Duplicate coordinates warn once and are summed; max pooling takes their maximum. Every duplicate
  row of a submanifold or inverse output gets its site's value.
- Coordinates outside the spatial shape or the batch raise.
- Layers on the same sites share maps with or without `indice_key`, and notice edited indices.
- `empty_mean` pads each voxel with its own mean, and global average pooling returns [B, C].
- Dense layers in a `SparseSequential` also run on empty input, which `SyncBatchNorm` needs.
- `algo`, `fp32_accum`, timers and the settings in `constants` are accepted and change nothing.
  Half types accumulate in float32, and TF32 follows `torch.backends.cudnn`.
- `groups`, bfloat16, empty input, `HashTable` and every pooling layer also work on the CPU.
- There is no int8 quantisation, no fused activation and no box op in `spconv.utils`.
"""

from voxelops.compat.spconv import constants, core
from voxelops.compat.spconv.core import ConvAlgo

__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [2, 3, 8]

__all__ = ["SPCONV_VERSION_NUMBERS", "ConvAlgo", "__version__", "constants", "core"]
