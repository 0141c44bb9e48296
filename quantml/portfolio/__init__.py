"""Sizing rules, costs and the simulator."""

import lazy_loader

# `qm.sizing` is looked up here. It loads on first use, as `qm.backtest` does not need features.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submodules=["sizing"], submod_attrs={"cash": ["Cash"]}
)
