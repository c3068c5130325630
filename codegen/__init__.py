"""The generator: pccm classes that emit every op's C++ and CUDA."""

from pccm.core import CodeGenerator

from codegen.boxes import Boxes
from codegen.conv import Convolution
from codegen.exports import Exports, Module
from codegen.family import Family
from codegen.keys import Keys
from codegen.maps import Maps
from codegen.pool import Channelwise
from codegen.scatter import Scatter
from codegen.target import Target
from codegen.volumes import Volumes
from codegen.voxels import Voxels

FAMILIES: list[type[Family]] = [
    Voxels,
    Maps,
    Convolution,
    Channelwise,
    Keys,
    Scatter,
    Volumes,
    Boxes,
]


def generate(target: Target) -> dict[str, str]:
    """The text of every header and source file of one target, by relative path."""
    families = [family(target).define() for family in FAMILIES]
    classes = [*families, *map(Exports, families), Module(target, families)]
    generator = CodeGenerator([])
    headers, sources, _ = generator.code_generation(generator.build_graph(classes))
    return {path: section.to_string() + "\n" for path, section in (headers | sources).items()}
