import inspect
import pkgutil
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    "folder", ["agents", "envs", "equations", "estimators", "experiments", "options", "planners"]
)
def test_no_public_name_hides_a_module(folder):
    package = import_module(f"sojourn.{folder}")
    modules = {found.name for found in pkgutil.iter_modules(package.__path__)}
    exported = modules.intersection(package.__all__)
    assert [name for name in exported if not inspect.ismodule(getattr(package, name))] == []
