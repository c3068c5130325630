"""The import paths of FlexGEMM. `_hook/imports.py` explains the tables."""

FALLBACKS = {"flex_gemm": "."}
OVERLAYS = {
    "flex_gemm.ops.grid_sample": (".ops.grid_sample", ["grid_sample_3d"]),
    "flex_gemm.ops.spconv": (".ops.spconv", ["sparse_conv3d", "sparse_submanifold_conv3d"]),
}
