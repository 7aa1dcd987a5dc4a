"""Studies, their runner, plots and reports. Each loads on first use, so the command starts fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import plots
    from .reporting.log_report import estimate
    from .reporting.report import Findings
    from .running.runner import StudyFailed, run
    from .study import Setting, Study

__all__ = ["Findings", "Setting", "Study", "StudyFailed", "estimate", "plots", "run"]

_HOMES = {
    "Findings": "reporting.report",
    "Setting": "study",
    "Study": "study",
    "StudyFailed": "running.runner",
    "estimate": "reporting.log_report",
    "run": "running.runner",
}


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module(".plots", __name__)
    if name in _HOMES:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
