"""The package as a whole: its layers, its start-up, and how it behaves where it is installed."""

import ast
import os
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import gymnasium as gym
import pytest

import sojourn
from sojourn import SojournError, experiments

ROOT = Path(sojourn.__file__).parent
ORDER = ["core", "envs", "simulation", "planners", "options", "estimators", "agents", "experiments"]


def python(code, folder, **variables):
    command, variables = [sys.executable, "-c", code], {**os.environ, **variables}
    return subprocess.check_output(command, cwd=folder, env=variables, text=True)


def imports(file):
    package = ".".join(["sojourn", *file.relative_to(ROOT).parent.parts])
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{source}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", ORDER)
def test_a_folder_imports_only_from_those_above_it(folder):
    names = [name for file in (ROOT / folder).rglob("*.py") for name in imports(file)]
    used = {name.split(".")[1] for name in names if name.startswith("sojourn.")}
    assert folder in used
    assert used <= set(ORDER[: ORDER.index(folder) + 1])


def test_import_and_help_load_nothing_heavy(tmp_path):
    code = """
import sys
from sojourn.experiments.cli import commands
commands(["--help"], standalone_mode=False)
print(*sys.modules)
"""
    loaded = set(python(code, tmp_path).split())
    assert "gymnasium" in loaded
    assert not loaded & {"numba", "pandas", "scipy", "matplotlib", "pydantic"}


SOLVE = """
from sojourn import MDP, options, planners
from sojourn.core.mdp_checks import _sum_rows
mdp = MDP.from_table([[[(1.0, 0, 1.0, False)]]])
v = planners.solve(planners.option_model(mdp, options.primitives(mdp), 0.5)).v[0]
print(round(v), len(_sum_rows.stats.cache_hits))
"""


def test_compiled_code_is_cached(tmp_path):
    python(SOLVE, tmp_path)
    assert python(SOLVE, tmp_path).split() == ["2", "1"]


def test_it_works_where_no_folder_can_be_written(tmp_path):
    """Permissions do not stop root, so the call that Numba probes a folder with is made to fail."""
    refusing = """
import tempfile
def refuse(*_, **__):
    raise PermissionError
tempfile.TemporaryFile = refuse
"""
    assert python(refusing + SOLVE, tmp_path).split() == ["2", "0"]


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "icu_sepsis", None)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SojournError, match=r'pip install ".\[icu\]"'):
        gym.make("sojourn/ICUSepsis-v0")
    with pytest.raises(SojournError, match=r'pip install ".\[dask\]"'):
        experiments.run("option-ceiling", scheduler="tcp://127.0.0.1:1")
