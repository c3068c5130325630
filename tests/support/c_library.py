"""The C library through ctypes. All that it knows of the library is the installed header's text."""

import ctypes
import re
from contextlib import contextmanager
from types import SimpleNamespace

import torch

from build_tools.library import install_library
from tests.support import backends

_PLAIN = {
    "size_t": ctypes.c_size_t,
    "int32_t": ctypes.c_int32,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "double": ctypes.c_double,
    "voxelops_flag": ctypes.c_int64,
    "const char*": ctypes.c_char_p,
    "const int64_t*": ctypes.POINTER(ctypes.c_int64),
    "void*": ctypes.c_void_p,
    "voxelops_cache*": ctypes.c_void_p,
}
_POINTER = ctypes.c_void_p
_ALLOCATE = ctypes.CFUNCTYPE(_POINTER, _POINTER, ctypes.c_size_t, ctypes.c_int32, _POINTER)
_RELEASE = ctypes.CFUNCTYPE(None, _POINTER, _POINTER, _POINTER)


def described(header):
    """The header's constants, its functions, and each struct's fields as `type name`."""
    text = re.sub(r"//.*", "", header)
    text = re.sub(r"VOXELOPS_STRUCT_SIZE\(\w+\);", "size_t struct_size;", text)
    structs = re.findall(r"typedef struct (\w+) \{(.*?)\}", text, re.DOTALL)
    functions = re.findall(r"^VOXELOPS_API ([^(;]*?(\w+)\([^;]*);", text, re.MULTILINE)
    return {
        "constants": {name: int(n) for name, n in re.findall(r"(VOXELOPS_\w+) = (-?\d+)", text)},
        "functions": {name: " ".join(whole.split()) for whole, name in functions},
        "structs": {n: [" ".join(f.split()) for f in body.split(";")[:-1]] for n, body in structs},
    }


class Refused(Exception):
    """Its arguments are the status, as the end of its name, and the message."""


class Allocator:
    """A caller's allocator on torch's memory, poisoned, that can refuse its nth request."""

    def __init__(self, device="cpu", refused=None, offset=0):
        self.device, self.refused, self.offset = device, refused, offset
        self.live, self.purposes, self.strays = {}, [], []
        self.callbacks = _ALLOCATE(self.allocate), _RELEASE(self.release)

    def allocate(self, _user, size, purpose, _stream):
        self.purposes.append(purpose)
        if len(self.purposes) - 1 == self.refused or size > 1 << 30:
            return None
        block = torch.full((self.offset + size,), 0xA5, dtype=torch.uint8, device=self.device)
        block = block[self.offset :]
        self.live[block.data_ptr()] = block
        return block.data_ptr()

    def release(self, _user, data, _stream):
        if self.live.pop(data, None) is None:
            self.strays.append(data)

    def is_settled(self):
        """Whether every block came back, once."""
        return not self.live and not self.strays


class Library:
    def __init__(self, prefix, targets):
        with backends.build_lock():
            install_library(targets, prefix)
        self.path = prefix / "lib" / "libvoxelops.so"
        self.interface = described((prefix / "include" / "voxelops.h").read_text())
        self.constants = self.interface["constants"]
        self.native = ctypes.CDLL(str(self.path))
        self.native.voxelops_message.restype = ctypes.c_char_p
        self.types = dict(_PLAIN)
        for name, fields in self.interface["structs"].items():
            members = {"_fields_": [self._member(field) for field in fields]}
            self.types[name] = type(name, (ctypes.Structure,), members)
        self.ops = {name[9:-5] for name in self.types if name.endswith("_args")}

    def _member(self, field):
        if callback := re.search(r"\(\*(\w+)\)", field):
            return callback[1], {"allocate": _ALLOCATE, "release": _RELEASE}[callback[1]]
        kind, name, length = re.fullmatch(r"(.+) (\w+)(?:\[(\w+)\])?", field).groups()
        if length:
            return name, self.types[kind] * int(self.constants.get(length, length))
        return name, self.types[kind]

    def struct(self, name, **fields):
        kind = self.types[f"voxelops_{name}"]
        return kind(**{"struct_size": ctypes.sizeof(kind), **fields})

    def context(self, allocator=None, **fields):
        if allocator:
            fields["allocate"], fields["release"] = allocator.callbacks
        return self.struct("context", **fields)

    def args(self, op, *values):
        """The op's struct, from the arguments of its Python kernel, which must stay alive."""
        fields = self.types[f"voxelops_{op}_args"]._fields_[1:]
        pairs = zip(fields, values, strict=True)
        return self.struct(f"{op}_args", **{n: self._value(kind, v) for (n, kind), v in pairs})

    def _value(self, kind, value):
        if value is None:
            return kind()
        match kind.__name__.removeprefix("voxelops_"):
            case "tensor":
                dtype = self.constants[str(value.dtype).replace("torch.", "VOXELOPS_").upper()]
                return kind(value.data_ptr(), dtype, value.ndim, tuple(value.shape))
            case "ints" | "floats":
                return kind(len(value), tuple(value))
            case "host_ints":
                return kind(len(value), (ctypes.c_int64 * len(value))(*value))
            case "optional_int":
                return kind(True, value)
            case "scalar":
                return kind(value, value if isinstance(value, int) else 0)
        return value.encode() if isinstance(value, str) else value

    def call(self, function, *structs):
        pointers = [None if struct is None else ctypes.byref(struct) for struct in structs]
        if status := getattr(self.native, f"voxelops_{function}")(*pointers):
            names = list(self.constants)  # the statuses come first
            raise Refused(names[status][9:], self.native.voxelops_message().decode())

    def run(self, op, args, allocator=None, **fields):
        """The op's results as a list of tensors. Their memory has gone back by then."""
        context, results = self.context(allocator, **fields), self.struct(f"{op}_results")
        self.call(op, context, args, results)
        views = [getattr(results, name) for name, _ in results._fields_[1:]]
        copies = [self.copy(view, allocator, context.device_type) for view in views]
        self.call("release_results", context, results)
        return copies

    def copy(self, view, allocator=None, on_device=False):
        names = [name[9:].lower() for name in self.constants]
        dtype = getattr(torch, names[names.index("none") + view.dtype])
        copy = torch.empty(view.shape[: view.rank], dtype=dtype)
        assert bool(view.data) == bool(copy.numel())
        if view.data and allocator:
            return allocator.live[view.data].view(dtype).view(copy.shape).clone()
        if view.data and on_device:
            memory = {"shape": (copy.nbytes,), "typestr": "|u1", "data": (view.data, False)}
            owner = SimpleNamespace(__cuda_array_interface__=memory | {"version": 2})
            return torch.as_tensor(owner, device="cuda").cpu().view(dtype).view(copy.shape)
        ctypes.memmove(copy.data_ptr(), view.data, copy.nbytes)
        return copy

    @contextmanager
    def cache(self):
        self.call("cache_create", cache := ctypes.c_void_p())
        try:
            yield cache
        finally:
            self.native.voxelops_cache_destroy(cache)
