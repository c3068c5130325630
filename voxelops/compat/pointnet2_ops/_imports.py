"""The import paths of PointNet++'s extensions. `_hook/imports.py` explains the tables."""

PACKAGES = ["pointnet2"]
FALLBACKS = {"pointnet2_ops": "."}
EXTENSIONS = {
    "pointnet2._ext": "._functions",
    "pointnet2_cuda": "..pcdet._batch",
    "pointnet2_ops._ext": "._functions",
}
