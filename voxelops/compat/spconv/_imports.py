"""The import paths of spconv. `_hook/imports.py` explains the tables."""

# spconv 1's modules.
ALIASES = {f"spconv.{name}": "..mmcv._sparse_layers" for name in ("conv", "modules", "pool")}
ALIASES["spconv"] = "."
