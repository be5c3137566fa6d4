"""The back-end fixture. `pytest --backends=numpy,portable` names the ones that must run."""

from collections.abc import Callable
from dataclasses import dataclass

import array_api_strict
import numpy as np
import pytest

from gpuboost import use_backend
from gpuboost.backend.arrays import to_host
from gpuboost.backend.selector import open_backend

BACKENDS = ("numpy", "portable", "portable-strict")


@dataclass
class BackendCase:
    """A back end, with the kind of array that the tests give it."""

    name: str
    array: Callable

    def fit(self, model, X, y, sample_weight=None, **more):
        more = {name: self.convert(value) for name, value in more.items()}
        return model.fit(self.convert(X), self.convert(y), self.convert(sample_weight), **more)

    def call(self, method, X, **more):
        more = {name: self.convert(value) for name, value in more.items()}
        return to_host(method(self.convert(X), **more))

    def convert(self, value):
        is_numeric = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
        return self.array(value) if is_numeric else value

    def open(self, n_threads=2):
        return open_backend(self.name, self.array(np.zeros((1, 1))), n_threads, 1)


def on_strict_device(array):
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


def pytest_addoption(parser):
    parser.addoption("--backends", help="comma-separated; naming any makes a skip a failure")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        named = metafunc.config.getoption("backends")
        metafunc.parametrize("backend", named.split(",") if named else BACKENDS, indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and item.config.getoption("backends"):
        report.outcome = "failed"
    return report


@pytest.fixture
def backend(request):
    """Estimators made with default arguments run on this back end."""
    case = {
        "numpy": BackendCase("numpy", np.asarray),
        "portable": BackendCase("portable", np.asarray),
        "portable-strict": BackendCase("portable", on_strict_device),
    }[request.param]
    with use_backend(case.name):
        yield case


@pytest.fixture(autouse=True)
def _no_backend_from_the_environment(monkeypatch):
    monkeypatch.delenv("GPUBOOST_BACKEND", raising=False)
