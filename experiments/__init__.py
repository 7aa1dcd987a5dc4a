"""Studies, their runner, plots and reports.

The public names are those that `__init__.pyi` imports. Each loads on first use, so that the command
starts fast.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
