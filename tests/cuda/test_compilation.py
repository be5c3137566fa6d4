"""Every kernel goes through NVIDIA's compiler, to instructions that round as the CPU's do."""

import re
import sys
from importlib import import_module

import numpy as np
import pytest
from gpu_tools.nvrtc import compile_for

from gpuboost import GradientBoostingClassifier, GradientBoostingRegressor
from samples import mixed_table

# ptxas may fuse any add or multiply that is not marked .rn.
INEXACT = r"\bfma\.|\bmad\.(?:rn\.)?f|\b(?:add|sub|mul)\.f(?:32|64)|\.ftz\b|\.approx\b"


def name_of(source):
    return re.search(r"__launch_bounds__\(\d+\) (\w+)", source)[1]


@pytest.fixture
def sources(emulated_machine):
    """With their options: the kernels of a small job, and all that earlier tests launched."""
    X, signal = mixed_table(50)
    model = GradientBoostingClassifier(backend="cupy", n_estimators=1, max_depth=2)
    model.fit(X.astype(np.float32), signal > 0).apply(X)
    model.predict_proba(X)
    controls = {"loss": "absolute_error", "max_leaves": 3, "subsample": 0.5}
    GradientBoostingRegressor(backend="cupy", n_estimators=1, **controls).fit(X, signal)
    return emulated_machine.sources


@pytest.mark.last
@pytest.mark.parametrize("architecture", [75, 90, 120])
def test_every_kernel_compiles_with_nothing_fused_or_flushed(sources, architecture):
    kernel_type = import_module("gpuboost_cupy.kernel").Kernel
    modules = [module for name, module in sys.modules.items() if name.startswith("gpuboost_cupy")]
    kernels = {k.name for m in modules for k in vars(m).values() if isinstance(k, kernel_type)}
    assert kernels <= set(map(name_of, sources))
    for source, options in sources.items():
        ptx = compile_for(source, architecture, options)
        assert re.findall(INEXACT, ptx) == [], name_of(source)


def test_that_check_would_notice(sources):
    [(scan, _), *_] = [item for item in sources.items() if name_of(item[0]) == "score_cuts"]
    assert re.search(INEXACT, compile_for(scan, 90, ["--std=c++17"]))
    flushes = 'extern "C" __global__ void widen(float* x, double* y) { *y = *x; }'
    assert re.search(INEXACT, compile_for(flushes, 90, []))


def test_two_channel_histograms_use_native_atomics_and_no_local_memory(sources):
    [(source, options)] = [
        item for item in sources.items() if "python::add_rows(words, channels, 2," in item[0]
    ]
    ptx = compile_for(source, 90, options)
    assert re.search(r"atom\.shared\.add\.[us]32", ptx)
    assert not re.search(r"\.local\b|\.cas\.", ptx)
