"""The import paths of MinkowskiEngine. `_hook/imports.py` explains the tables."""

# The peer's modules can also be imported without its name. Here the package has all their names.
_MODULES = """Common CoordinateManager KernelGenerator Nonlinearity Normalization SparseTensor
    Tensor TensorField"""
ALIASES = {
    f"{package}Minkowski{name}": "."
    for package in ("MinkowskiEngine.", "")
    for name in _MODULES.split()
}
ALIASES |= {"MinkowskiEngineBackend._C": ".", "MinkowskiOps": ".MinkowskiOps"}
ALIASES |= {"MinkowskiConvolution": ".", "MinkowskiEngine": "."}
PACKAGES = ["MinkowskiEngineBackend"]
