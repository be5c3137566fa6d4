"""The checks are only as good as the tools: these must catch what a GPU would get wrong."""

from importlib import import_module

import numpy as np
import pytest
from gpu_tools.emulator import KernelError
from numpy import int32, int64

from gpuboost import GradientBoostingRegressor
from samples import mixed_table


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("__syncthreads();", "", "data race"),
        ("__syncthreads();", "if (threadIdx.x == 5) return; __syncthreads();", "divergent"),
        ("ATOMIC(cells, cell)", "cells.at(cell, emu::WRITING)", "data race"),
        ("(code * 32) |", "(code * 64) |", "out of bounds"),
        ("SHARED(int, ", "SHARED(int, 1 + ", "more shared memory"),
        ("turn = ", "turn = 2147483647 + ", "signed overflow"),
        ("long long position", "int position", "conversion"),
    ],
)
def test_a_bug_planted_in_the_histogram_kernel(emulated_cupy, monkeypatch, right, wrong, message):
    kernel = import_module("gpuboost_cupy.histograms").add_rows
    source = kernel.source([2])
    assert right in source
    monkeypatch.setattr(kernel, "_compiled", {})
    monkeypatch.setattr(kernel, "source", lambda variant: source.replace(right, wrong))
    monkeypatch.setattr(import_module("gpu_tools.gpu_model").machine, "sources", {})
    with pytest.raises(KernelError, match=message):
        GradientBoostingRegressor(backend="cupy", n_estimators=1).fit(*mixed_table(300))


def test_arguments_that_cupy_would_pass_unchecked(emulated_cupy):
    launch = import_module("gpuboost_cupy.histograms").plan_histograms.launch
    bounds, offsets = emulated_cupy.zeros(4, int32), emulated_cupy.zeros(2, int64)
    for wrong, message in [
        (offsets, "is passed for"),
        (bounds[::2], "not contiguous"),
        (offsets.view(int32), "overlaps"),
    ]:
        with pytest.raises(KernelError, match=message):
            launch((1,), wrong, 0, 1, offsets, shared_bytes=64)
    with pytest.raises(KernelError, match="can't launch"):
        launch((0,), bounds, 0, 1, offsets, shared_bytes=64)


def test_the_stand_in_is_as_strict_as_cupy(emulated_cupy, emulated_machine):
    x = emulated_cupy.arange(4)
    for misuse in (lambda: x + np.arange(4), lambda: np.asarray(x), lambda: x[np.arange(2)]):
        with pytest.raises(TypeError, match=r"(?i)numpy"):
            misuse()
    with pytest.raises(TypeError, match="stable"):
        emulated_cupy.sort(x, stable=True)
    with emulated_cupy.cuda.Device(1), pytest.raises(ValueError, match="not the current one"):
        x + 1
    assert emulated_machine.waits == 0
    assert (float(x[1]), bool(x[0]), x[x > 1].shape) == (1, False, (2,))
    assert emulated_machine.waits == 3


def mangled_name(bin1, n):
    return bin1 + n


def float32_literal(a, b):
    return a * 0.5


def silent_narrowing(a, b):
    total = 0
    total = a + b
    return total


@pytest.mark.parametrize(
    ("function", "message"),
    [(mangled_name, "rename bin1"), (float32_literal, "float32"), (silent_narrowing, "to_int32")],
)
def test_what_cupyx_jit_gets_wrong_is_refused(emulated_cupy, function, message):
    transpiler = import_module("gpuboost_cupy.transpiler")
    with pytest.raises((SyntaxError, TypeError), match=message):
        transpiler.transpile(function, [transpiler.INT64] * 2)
