"""The setuptools command that hands the build to `build_tools.compile`."""

from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext

from build_tools.compile import install, installed_targets
from build_tools.onnx import install_operators


def extensions() -> list[Extension]:
    return [Extension(f"voxelops.{target.module}", sources=[]) for target in installed_targets()]


class BuildExtensions(build_ext):
    def run(self) -> None:
        package = Path(self.get_ext_fullpath("voxelops._cpu")).parent
        # A CPU-only build must not ship the CUDA module of an earlier one.
        Path(self.get_ext_fullpath("voxelops._cuda")).unlink(missing_ok=True)
        install(installed_targets(), package)
        install_operators(installed_targets(), package)
