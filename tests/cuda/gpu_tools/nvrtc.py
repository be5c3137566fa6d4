"""Compiles a kernel's source as CuPy would for a given GPU, which needs no driver."""

import pytest

from gpu_tools.emulator import KernelError


def compile_for(source, architecture, options):
    """The PTX, once it has also gone through to machine code. CuPy always adds -ftz=true."""
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    flags = [flag.encode() for flag in (*options, "-ftz=true", f"-arch=sm_{architecture}")]
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])

    def read(what):
        buffer = bytes(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    try:
        [status] = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS or not read("CUBIN"):
            raise KernelError(read("ProgramLog").decode())
        return read("PTX").decode()
    finally:
        nvrtc.nvrtcDestroyProgram(program)
