"""The GPU benchmark and the examples in the docs."""

import re
import runpy
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

from gpuboost import GradientBoostingClassifier

ROOT = Path(__file__).parents[2]


@pytest.fixture
def bench(emulated_cupy, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return import_module("gpu")


def test_the_gpu_command_on_the_stand_in(bench, monkeypatch, tmp_path):
    def rival(case):
        return GradientBoostingClassifier(backend="numpy", n_estimators=1).fit(case.X, case.y)

    def broken(case):
        raise RuntimeError("out of memory")

    rivals = {"xgboost": rival, "lightgbm": rival, "catboost": broken}
    monkeypatch.setattr(bench, "working_rivals", lambda: rivals)
    arguments = (
        f"--out {tmp_path / 'gpu.md'} --shapes 300,4,2,2 200,3,3,1 --depths 2 3 "
        "--backends cupy-emulated,portable-cupy-emulated --tests tests/test_loops.py"
    )
    assert bench.main(arguments.split()) == 0
    report = (tmp_path / "gpu.md").read_text()
    assert len(re.findall(r"\d+ passed", report)) == 2
    for row in ("host | gpuboost", "device | xgboost", "lightgbm", "add_rows"):
        assert len(re.findall(rf"^\| {re.escape(row)} \| [\d.]+ \|", report, re.MULTILINE)) == 4
    assert report.count("out of memory") == 4
    assert report.count("equals the CPU's") == 2


def test_the_gpu_command_starts_no_fit_once_time_is_up(bench, monkeypatch):
    monkeypatch.setattr(bench, "ours", lambda case: pytest.fail("a fit was started"))
    assert bench.compare(bench.make_case(50, 3, 2, 1), {"gpuboost": bench.ours}, 0) == 0


def test_parity_tests_that_do_not_finish_do_not_pass(bench, capsys):
    options = SimpleNamespace(backends="cupy-emulated", tests=["tests/test_loops.py"])
    assert not bench.run_parity_tests(options, 0)
    assert "Stopped after 0 s" in capsys.readouterr().out


def test_the_gpu_command_times_no_rival_that_runs_on_the_cpu(bench, monkeypatch, capsys):
    monkeypatch.setattr(bench, "find_spec", lambda name: name == "xgboost" or None)
    monkeypatch.setattr(import_module("xgboost"), "build_info", lambda: {"USE_CUDA": False})
    assert bench.working_rivals() == {}
    assert "No xgboost: this build has no CUDA" in capsys.readouterr().out


def test_the_script_prints_one_fingerprint_on_every_back_end(backend, capsys):
    main = runpy.run_path(str(ROOT / "examples" / "train.py"))["main"]
    for name in (backend.name, "numpy"):
        main(["--backend", name])
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"back end: {backend.name}"
    assert lines[1:3] == lines[4:]


def test_the_example_suite():
    command = [sys.executable, "-m", "pytest", "-v", "-n", "0", "examples/test_on_every_backend.py"]
    output = subprocess.check_output(command, cwd=ROOT, text=True)
    assert "[numpy] PASSED" in output
    assert "[portable] PASSED" in output


@pytest.mark.parametrize("name", ["train.py", "test_on_every_backend.py"])
def test_the_docs_show_the_example_as_it_is(name):
    assert (ROOT / "examples" / name).read_text() in (ROOT / "docs" / "backends.md").read_text()
