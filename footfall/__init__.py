"""Footfall simulates the long-term effects of recommenders on a shop."""

from pathlib import Path

import lazy_loader

# In a source checkout, this directory shadows the installed package. The subpackages (agents, core and so on) are then
# next to this directory, so the checkout's root is added to the package's search path.
_checkout = Path(__file__).parent.parent
if (_checkout / "run.py").is_file() and (_checkout / "simulation" / "__init__.py").is_file():
    __path__.append(str(_checkout))

# The names in __init__.pyi are imported on first use, so that `--help` loads neither numba nor Mesa.
__getattr__, _, _public_names = lazy_loader.attach_stub(__name__, __file__)

# The environments require the optional dependency Gymnasium, so `import *` and `help` must not load them.
__all__ = [name for name in _public_names if name not in ("ShopEnv", "ShopVectorEnv")]


def __dir__() -> list[str]:
    return __all__
