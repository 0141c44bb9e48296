"""Point-in-time data, walk-forward machine learning and backtests, without look-ahead."""

import builtins as _builtins

import lazy_loader

__version__ = "0.2.0"

# The names are listed in __init__.pyi and load on first use, which keeps start-up quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if _shell := getattr(_builtins, "get_ipython", lambda: None)():  # which IPython defines while it runs a cell
    from quantml.completion import register as _register

    _register(_shell)
