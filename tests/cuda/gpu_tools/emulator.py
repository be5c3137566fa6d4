"""Builds a kernel's CUDA source with g++, and runs it on NumPy arrays."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

HERE = Path(__file__).parent
CACHE = HERE.parents[2] / "build" / "emulator"
COMMON_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", f"-I{HERE}")
KERNEL_FLAGS = (
    *("-Og", "-finline-small-functions", "-nostdlib", "-include", "emulator.h"),
    *("-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-fno-math-errno"),
    "-fsanitize=signed-integer-overflow,shift-exponent,integer-divide-by-zero,bounds-strict",
    *("-Werror=conversion", "-Wno-sign-conversion", "-Wl,-Bsymbolic", "-lm", "-lgcc"),
)
DTYPES = {
    "bool": "?",
    "signed char": "i1",
    "unsigned char": "u1",
    "short": "i2",
    "unsigned short": "u2",
    "int": "i4",
    "unsigned int": "u4",
    "long long": "i8",
    "unsigned long long": "u8",
    "float": "f4",
    "double": "f8",
}


class KernelError(AssertionError):
    """A kernel did what would be undefined on a GPU."""


class Parameter(NamedTuple):
    form: str
    """POINTER, READ_ONLY, STRIDED, or empty for a number."""
    is_written: bool
    element: str


class Emulated:
    def __init__(self, source, name):
        self.name = name
        found = re.search(rf"__launch_bounds__\((\d+)\) {name}\((.*)\) {{", source)
        self.most_threads = int(found[1])
        self.parameters = [_parse(text) for text in found[2].split(", ")]
        unpacked = ", ".join(
            f"{{a[{i}]}}" if form else f"*reinterpret_cast<{element}*>(a[{i}].data)"
            for i, (form, _, element) in enumerate(self.parameters)
        )
        entry = f'extern "C" void enter(const emu::Argument* a) {{ {name}({unpacked}); }}'
        self._launch = _scheduler().launch
        self._entry = ctypes.PyDLL(_build(source + entry, KERNEL_FLAGS)).enter

    def run(self, grid, threads, arguments, shared_bytes=0, backwards=False):
        """`arguments` are NumPy arrays, and NumPy numbers for those that go by value."""
        pairs = list(zip(self.parameters, arguments, strict=True))
        arrays = [np.asarray(self._checked(*pair)) for pair in pairs]
        extents = [byte_bounds(array) if array.size else (0, 0) for array in arrays]
        written = [e for e, (p, _) in zip(extents, pairs, strict=True) if p.is_written]
        records = []
        for array, (low, high), (parameter, _) in zip(arrays, extents, pairs, strict=True):
            may_change = any(low < stop and start < high for start, stop in written)
            if may_change and parameter.form in ("READ_ONLY", "STRIDED"):
                raise KernelError(f"{self.name}: a __restrict__ array overlaps one that is written")
            first, size = array.ctypes.data if array.size else 0, array.itemsize
            records.append((first, (low - first) // size, (high - first) // size, may_change))
        table = np.array(records, np.int64)
        geometry = (*(*grid, 1, 1)[:3], threads, shared_bytes, backwards)
        if error := self._launch(self._entry, ctypes.c_void_p(table.ctypes.data), *geometry):
            raise KernelError(f"{self.name}: {error.decode()}")

    def _checked(self, parameter, argument):
        kind = np.ndarray if parameter.form else np.generic
        if not isinstance(argument, kind) or argument.dtype != DTYPES[parameter.element]:
            raise KernelError(f"{self.name}: {argument!r} is passed for {parameter}")
        if parameter.form != "STRIDED" and not argument.flags.c_contiguous:
            raise KernelError(f"{self.name}: an array is not contiguous")
        return argument


def _parse(declaration):
    kind = declaration.rsplit(" ", 1)[0]
    if found := re.fullmatch(r"(\w+)\((const )?(.*)\)", kind):
        return Parameter(found[1], found[1] == "POINTER" and not found[2], found[3])
    return Parameter("", False, kind)


@cache
def _scheduler():
    """As a PyDLL, which keeps the GIL: there is one set of fibers for all threads."""
    path = _build((HERE / "scheduler.cpp").read_text(), ("-O2", "-fno-semantic-interposition"))
    library = ctypes.PyDLL(path, ctypes.RTLD_GLOBAL)
    library.launch.restype = ctypes.c_char_p
    return library


def _build(source, flags):
    key = "\n".join([source, *flags, (HERE / "emulator.h").read_text()])
    library = CACHE / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            command = ["g++", "-xc++", "-", *COMMON_FLAGS, *flags, "-o", f"{folder}/built.so"]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            if done.returncode:
                raise KernelError(done.stderr)
            os.replace(f"{folder}/built.so", library)
    return str(library)
