"""The import paths of torch_scatter. `_hook/imports.py` explains the tables."""

OVERLAYS = {
    "torch_scatter": (".", "*"),
    "torch_scatter.composite": (".composite", "*"),
    "torch_scatter.composite.logsumexp": (".composite", []),
    "torch_scatter.composite.softmax": (".composite", []),
    "torch_scatter.composite.std": (".composite", []),
    "torch_scatter.scatter": (".", []),
    "torch_scatter.segment_coo": (".", []),
    "torch_scatter.segment_csr": (".", []),
    "torch_scatter.utils": (".utils", []),
}
