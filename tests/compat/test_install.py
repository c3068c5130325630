"""Switching the drop-ins on. Each test has a process of its own, since that cannot be undone."""

import ast
import os
import subprocess
import sys
import textwrap

import pytest

from tests.compat.detectors import needs_detectors
from tests.support import ROOT

pytestmark = pytest.mark.integration
LAUNCH = ("-m", "voxelops.compat")


@pytest.fixture
def python(tmp_path):
    """Writes the files into a folder on PYTHONPATH, and runs Python there."""

    def run(files, *arguments, notices=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(textwrap.dedent(text))
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert done.stderr.count("runs on the CPU") == notices
        return done.stdout.split()

    return run


def test_it_is_opt_in_and_refuses_to_come_second(python):
    script = """
        import voxelops.compat, voxelops.compat.spconv, spconv
        print(spconv.theirs)
        try:
            voxelops.compat.install()
        except RuntimeError as error:
            print(error)
    """
    files = {"spconv/__init__.py": "theirs = 'theirs'", "main.py": script}
    assert python(files, "main.py")[:5] == ["theirs", "spconv", "was", "imported", "before"]


def test_installed_peers_keep_what_we_lack(python):
    script = """
        import voxelops.compat as ours
        ours.install()
        ours.install()
        import spconv.pytorch.conv, mmcv._ext, pytorch3d.ops, pytest, torch
        from pcdet.ops.iou3d_nms import iou3d_nms_utils
        assert spconv is ours.spconv and spconv.pytorch.conv.__name__.startswith("voxelops.")
        assert spconv.pytorch.conv.__spec__.name == spconv.pytorch.conv.__name__
        assert iou3d_nms_utils is ours.iou3d_nms_utils
        assert pytorch3d.ops.add_pointclouds_to_volumes is ours.pytorch3d.add_pointclouds_to_volumes
        assert callable(mmcv._ext.nms)
        assert torch.cuda.FloatTensor is not torch.FloatTensor
        with pytest.raises(ModuleNotFoundError):
            import spconv.nothing
        with pytest.raises(NotImplementedError, match="carafe_forward"):
            mmcv._ext.carafe_forward(1, name=2)
        print(mmcv._ext.border_align, pytorch3d.ops.knn)
    """
    files = {
        "spconv/__init__.py": "raise SystemExit('the installed spconv')",
        "mmcv/__init__.py": "",
        "mmcv/_ext.py": "nms = border_align = 'compiled'",
        "pytorch3d/__init__.py": "",
        "pytorch3d/ops/__init__.py": "from .points_to_volumes import *",
        "pytorch3d/ops/points_to_volumes.py": "add_pointclouds_to_volumes = knn = 'theirs'",
        "pcdet/ops/iou3d_nms/iou3d_nms_utils.py": "import iou3d_nms_cuda",
    }
    assert python(files | {"main.py": script}, "main.py") == ["compiled", "theirs"]


def test_absent_peers_are_made(python):
    script = """
        import sys
        from importlib.machinery import PathFinder
        import voxelops.compat as ours

        class WithoutPeers(PathFinder):
            @classmethod
            def find_spec(cls, name, path=None, target=None):
                absent = name in ("cumm", "mmcv", "pytorch3d")
                return None if absent else super().find_spec(name, path, target)

        sys.meta_path[sys.meta_path.index(PathFinder)] = WithoutPeers
        ours.install()
        import cumm.tensorview as tv
        from mmcv.ops import nms
        from pytorch3d.ops.points_to_volumes import add_pointclouds_to_volumes as add
        from pytorch3d.ops.ball_query import ball_query
        from pytorch3d.ops.knn import knn_points
        assert sys.modules["pytorch3d.ops"].ball_query is ball_query is ours.pytorch3d.ball_query
        assert knn_points is ours.pytorch3d.knn_points
        print(tv is ours.tensorview, nms is ours.mmcv.nms, add.__module__)
    """
    assert python({"main.py": script}, "main.py") == ["True", "True", "voxelops.compat.pytorch3d"]


def test_the_launcher_passes_arguments_and_reaches_spawned_workers(python):
    script = """
        import sys, builtins, spconv, torch

        def report(_):
            return spconv.__name__, builtins.customised

        if __name__ == "__main__":
            loader = torch.utils.data.DataLoader(
                [0], collate_fn=report, num_workers=1, multiprocessing_context="spawn"
            )
            print(*sys.argv, *next(iter(loader)))
    """
    files = {"main.py": script, "sitecustomize.py": "import builtins; builtins.customised = 'yes'"}
    printed = python(files, *LAUNCH, "main.py", "-m", "--help")
    assert printed == ["main.py", "-m", "--help", "voxelops.compat.spconv", "yes"]


def test_the_launcher_reaches_torchrun_ranks(python):
    script = "import os, spconv; os.write(1, f'{spconv.__name__} '.encode())"
    torchrun = ["torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    printed = python({"main.py": script}, *LAUNCH, "-m", *torchrun, "--nproc-per-node=2", "main.py")
    assert printed == ["voxelops.compat.spconv"] * 2


def test_cpu_runs_code_that_names_cuda(python):
    script = """
        import io, sys, threading, torch

        class Twice(torch.autograd.Function):
            forward = staticmethod(lambda ctx, x: 2 * x)
            backward = staticmethod(lambda ctx, grad: grad * torch.full((), 2.0, device="cuda"))

        def total(_=None):
            torch.cuda.set_device(0)
            x = torch.ones(2, device="cuda:0", requires_grad=True)
            Twice.apply(x).sum().backward()
            layer = torch.nn.Linear(2, 2).cuda().to("cuda").to(torch.device("cuda", 0))
            with torch.cuda.device(0):
                parts = [
                    x.grad.cuda(non_blocking=True).to(0, torch.float64).pin_memory(),
                    torch.cuda.FloatTensor(3).fill_(1).type("torch.cuda.IntTensor"),
                    x.new_ones(1, device=torch.cuda.current_device()),
                    torch.ones_like(layer(x), device=torch.device("cuda")),
                ]
            torch.cuda.synchronize()
            counts = torch.histc(torch.tensor([0, 2, 2, -1]).cuda(), bins=3, min=0, max=2)
            assert counts.dtype == torch.int64 and counts.tolist() == [1, 0, 2]
            torch.save(x, file := io.BytesIO())
            parts.append(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))
            return sum(int(part.sum()) for part in parts)

        @torch.jit.script
        def scripted(n: int):
            return torch.ones(n)

        if __name__ == "__main__":
            import torch._dynamo
            thread = threading.Thread(target=lambda: print(total()))
            thread.start(), thread.join()
            for start in ("fork", "spawn"):
                options = {"num_workers": 1, "multiprocessing_context": start}
                print(*torch.utils.data.DataLoader([0], collate_fn=total, **options))
            print(total(), len(scripted(3)), torch.ones(1, device="meta").device, *sys.argv[1:])
    """
    printed = python({"main.py": script}, *LAUNCH, "--cpu", "main.py", "--cpu", notices=1)
    assert printed == ["12"] * 4 + ["3", "meta", "--cpu"]


def test_the_zoos_extensions_are_supported(python):
    script = """
        import pytest, voxelops.compat as ours
        ours.install()
        import pointops, torch_cluster, torch_scatter
        with pytest.raises(AttributeError, match="torch_cluster does not load: no such symbol"):
            torch_cluster.newer_function
        assert torch_scatter.segment_csr is ours.torch_scatter.segment_csr
        assert torch_cluster.knn is ours.torch_cluster.knn
        assert pointops.knn_query is ours.pointops.knn_query
        from pcdet.ops.ingroup_inds import ingroup_inds_cuda
        with pytest.raises(NotImplementedError, match="does not load: another ABI"):
            ingroup_inds_cuda.newer_function()
        from pcdet.version import __version__
        import numpy as np
        assert np.round(1 / 0.5).astype(np.int) == 2
        assert np.in1d([[1, 2]], [2], invert=True).tolist() == [True, False]
        from mmcv.ops.roi_align import roi_align
        from torch_cluster import graclus_cluster
        from torch_scatter.composite import scatter_std
        assert scatter_std is ours.torch_scatter.scatter_std
        print(torch_scatter.cuda_version, ingroup_inds_cuda.forward.__name__)
        print(__version__, roi_align)
    """
    files = {
        "torch_scatter/__init__.py": "segment_csr = cuda_version = 'theirs'",
        "torch_cluster/__init__.py": "raise OSError('no such symbol')",
        "pcdet/ops/ingroup_inds/__init__.py": "",
        "pcdet/ops/ingroup_inds/ingroup_inds_cuda.py": "raise ImportError('another ABI')",
        "mmcv/__init__.py": "",
        "mmcv/_ext.py": "",
        "mmcv/ops/roi_align.py": "roi_align = 'compiled'",
    }
    printed = python(files | {"main.py": script}, "main.py")
    assert printed == ["theirs", "forward", "0.0.0+unbuilt", "compiled"]


def test_the_launcher_runs_a_script_as_python_does(python):
    script = """
        import atexit, pickle, sys

        class Kept:
            pass

        print(__file__, __name__, __spec__, __package__, *sys.argv, *sys.path[:2])
        print(type(__builtins__).__name__, type(__loader__).__name__)
        atexit.register(lambda: print(len(pickle.dumps(Kept()))))
    """
    files = {"tools/main.py": script, "app/__main__.py": "import sys; print(*sys.path[:2])"}
    for arguments in (["tools/main.py", "-x"], ["app"]):
        assert python(files, *LAUNCH, *arguments) == python(files, *arguments)


def test_a_child_on_an_older_python_is_left_alone(python):
    startup = ROOT / "voxelops/compat/_hook/startup"
    ast.parse((startup / "sitecustomize.py").read_text(), feature_version=(3, 4))
    script = f"""
        import sys
        sys.version_info, finders = (3, 9, 18), list(sys.meta_path)
        sys.path.insert(0, {str(startup)!r})
        import sitecustomize
        print(sitecustomize.own, sys.meta_path == finders)
    """
    files = {"main.py": script, "sitecustomize.py": "own = 'own'"}
    assert python(files, "-S", "main.py") == ["own", "True"]


def test_cpu_copies_and_keeps_types_apart_as_cuda_does(python):
    script = """
        import numpy, torch

        def shared(a, b):
            return a.data_ptr() == b.data_ptr()

        x = torch.ones(2)
        for moved in (
            x.cuda(),
            x.to("cuda"),
            x.to(device=0),
            x.type(torch.cuda.FloatTensor),
            x.type("torch.cuda.FloatTensor"),
            torch.as_tensor(x.numpy(), device="cuda"),
            torch.cuda.FloatTensor(x.numpy()),
        ):
            assert moved.equal(x) and not shared(moved, x)
            assert moved.cuda() is moved and moved.to("cuda") is moved
            assert not shared(moved.cpu(), moved) and not shared(moved.to("cpu"), moved)
        assert x.to(x.device) is x and not shared(x.to(torch.device(0)), x)
        # mmcv's soft NMS passes `result.cpu()` to be filled in.
        for host in (x.cuda().cpu(), x.cuda().new_empty(2, device="cpu")):
            assert host.cpu() is host and host.to("cpu") is host
            assert not shared(host.cuda(), host)
        assert x.to_sparse().cuda().is_sparse and torch.vmap(lambda v: v.cuda())(x).equal(x)

        weight = torch.nn.Parameter(torch.ones(2, device="cuda"))
        assert weight.cuda() is weight
        for move in (lambda m: m.cuda(), lambda m: m.to("cuda"), lambda m: m.to(0)):
            layer = torch.nn.Linear(2, 2)
            before = layer.weight
            assert move(layer).weight is before and before.cuda() is before
        x.requires_grad_().cuda().sum().backward()
        assert x.grad.tolist() == [1, 1]

        assert torch.cuda.BoolTensor is not torch.BoolTensor
        assert isinstance(x > 0, torch.cuda.BoolTensor) and not isinstance(x, torch.cuda.BoolTensor)
        with torch.device("cuda"):
            assert torch.ones(1).is_cpu
        torch.set_default_device("cuda")
        assert torch.ones(1).is_cpu and torch.ones(1, device="cuda").cuda().is_cpu
        torch.set_default_device(None)
        torch.set_default_tensor_type(torch.cuda.DoubleTensor)
        print(torch.ones(1).cuda().dtype)
    """
    assert python({"main.py": script}, *LAUNCH, "--cpu", "main.py", notices=1) == ["torch.float64"]


def test_checkpoints_may_hold_numpy_values_and_nothing_more(python):
    script = """
        import argparse, io, pickle, subprocess, sys, numpy as np, pytest, torch

        def reloaded(value):
            torch.save(value, file := io.BytesIO())
            return torch.load(io.BytesIO(file.getvalue()), weights_only=True)

        class Call:
            def __init__(self, *call):
                self.__reduce_ex__ = lambda _: call

        if torch.__version__ >= "2.6":
            values = [np.float64(0.1), np.int32(-3), np.bool_(True), np.str_("Car"), np.str_("")]
            values += [np.arange(6, dtype=">f4").reshape(2, 3).T, np.array(["a", "bc"]), np.ones(0)]
            for value, found in zip(values, reloaded(values)):
                assert type(found) is type(value) and np.array_equal(found, value)
            assert reloaded(options := argparse.Namespace(k=[1, 2])) == options
            for value in (np.array([{}]), Call(getattr, ("", "join")), Call(print, ())):
                with pytest.raises(pickle.UnpicklingError):
                    reloaded(value)
            assert reloaded(Call(np.ndarray, ((1,), "O"))).dtype != object
        assert np.float is float
        print("read", flush=True)
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "child"], check=True)
    """
    assert python({"main.py": script}, *LAUNCH, "main.py") == ["read", "read"]


@needs_detectors
def test_a_checkpoints_getattr_reaches_only_mmengines_statistics(python):
    script = """
        import io, pickle, pytest, torch
        from mmengine.logging import HistoryBuffer

        class Attribute:
            def __init__(self, *arguments):
                self.__reduce_ex__ = lambda _: (getattr, arguments)

        def reloaded(value):
            torch.save(value, file := io.BytesIO())
            return torch.load(io.BytesIO(file.getvalue()))

        for value in (Attribute(HistoryBuffer, "update"), Attribute(torch.ones(1), "max")):
            with pytest.raises(pickle.UnpicklingError):
                reloaded(value)
        print(reloaded(HistoryBuffer([1.0, 4.0], [1, 1])).statistics("mean"))
    """
    assert python({"main.py": script}, *LAUNCH, "main.py") == ["2.5"]


def test_flash_attn_is_imported_but_not_advertised(python):
    script = """
        import importlib.util, torch
        print(importlib.util.find_spec("flash_attn") is not None)
        import flash_attn, pointrope
        from flash_attn.flash_attn_interface import flash_attn_func
        print(importlib.util.find_spec("flash_attn") is not None)
        q = torch.ones(1, 2, 1, 4)
        assert flash_attn_func(q, q, q).equal(q) and callable(pointrope.pointrope)
        print(type(flash_attn.flash_attn_func(*[q.to("meta")] * 3)).__name__)
    """
    assert python({"main.py": script}, *LAUNCH, "main.py") == ["False", "False", "Tensor"]
    installed = {
        "flash_attn/__init__.py": "from flash_attn.flash_attn_interface import flash_attn_func",
        "flash_attn/flash_attn_interface.py": "flash_attn_func = lambda q, k, v: 'theirs'",
    }
    assert python(installed, *LAUNCH, "main.py") == ["True", "True", "str"]


def test_point_packages_need_not_be_installed(python):
    script = """
        import pickle, chamfer_3D, flex_gemm, pointnet2._ext, pointnet2_cuda, torch_cluster
        import voxelops.compat as ours
        from flex_gemm.ops.spconv import sparse_conv3d
        from pointnet2_ops.pointnet2_modules import PointnetFPModule
        from torch_cluster.knn import knn_graph
        from torch_scatter.composite.std import scatter_std
        from torch_scatter.scatter import scatter_sum
        from torch_scatter import scatter
        from torch_scatter.utils import broadcast
        from pytorch3d.ops.knn import _KNN, _knn_points
        from pytorch3d.ops.utils import masked_gather
        from knn_cuda import KNN
        assert scatter is ours.torch_scatter.scatter and torch_cluster.knn is ours.torch_cluster.knn
        assert sparse_conv3d.__module__ == flex_gemm.ops.spconv.__name__
        assert type(pickle.loads(pickle.dumps(PointnetFPModule([1, 2])))) is PointnetFPModule
        print(PointnetFPModule.__module__.split(".")[0], torch_cluster.__version__)
    """
    assert python({"main.py": script}, *LAUNCH, "main.py") == ["voxelops", "1.6.3"]


def test_only_bevfusion_among_forks_gets_its_extensions(python):
    script = (
        "from mmdet3d.ops.voxel import voxel_layer; print(voxel_layer.hard_voxelize.__module__)"
    )
    files = {
        "main.py": script,
        "mmdet3d/__init__.py": "",
        "mmdet3d/ops/voxel/voxel_layer.py": "def hard_voxelize(): pass",
    }
    assert python(files, *LAUNCH, "main.py") == ["mmdet3d.ops.voxel.voxel_layer"]
    files["mmdet3d/models/fusion_models/__init__.py"] = ""
    files["main.py"] += "; from flash_attn.flash_attention import FlashMHA"
    assert python(files, *LAUNCH, "main.py")[0].startswith("voxelops.")
