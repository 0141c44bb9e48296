"""Qlib's Alpha158 (Yang and others, 2020), written from its formulas."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from quantml.errors import InputError
from quantml.features.block import FeatureBlock
from quantml.features.feature import Feature
from quantml.features.functions import maximum, minimum

_WINDOWS = (5, 10, 20, 30, 60)
_FIELDS = ("returns", "open_ratio", "high_ratio", "low_ratio", "dollar_volume")
_TINY = 1e-12  # Qlib adds it to a divisor, so that a bar with no range gives 0


class _Store(Protocol):
    def __getitem__(self, name: str, /) -> Feature: ...
    def __contains__(self, name: str, /) -> bool: ...


class _Bars(NamedTuple):
    """Prices on the scale of a total return index, and the volume in units of that index."""

    returns: Feature
    high: Feature
    low: Feature
    close: Feature
    volume: Feature


def alpha158(data: _Store, prefix: str) -> FeatureBlock:
    """Build Qlib's 158 features of daily bars, under Qlib's names.

    Nine describe the day's candle, four its prices, and 29 are taken over 5, 10, 20, 30 and 60 trading days.
    None has a unit, and none jumps at a split. Unlike Qlib's, a window gives no value until it is full.

    Parameters
    ----------
    data : Data
        The store.
    prefix : str
        The name under which bars with an open, high, low, close and volume were imported. If they have no
        volume-weighted average price, `VWAP0` is missing throughout.

    Returns
    -------
    FeatureBlock
        A mapping of names to features, for a study's `features=`.
    """
    prefix = str(prefix).removesuffix("*").rstrip("/")
    if absent := [field for field in _FIELDS if f"{prefix}/{field}" not in data]:
        raise InputError(
            f"alpha158 needs whole bars, but the store has no {prefix}/{absent[0]}. Import a file with the "
            f"columns open, high, low, close and volume, as in data.import_files(path, name={prefix!r})."
        )
    returns, open_, high, low, traded = (data[f"{prefix}/{field}"] for field in _FIELDS)
    vwap = data[f"{prefix}/vwap_ratio"] if f"{prefix}/vwap_ratio" in data else open_ * float("nan")
    features = _candle(open_, high, low) | {"OPEN0": open_, "HIGH0": high, "LOW0": low, "VWAP0": vwap}
    close = (1 + returns).cumprod()
    bars = _Bars(returns, _rounded(high * close), _rounded(low * close), _rounded(close), traded / close)
    for name, formula in _over_windows(bars).items():
        features |= {f"{name}{n}": formula(n) for n in _WINDOWS}
    return FeatureBlock(features)


def _rounded(level: Feature) -> Feature:
    """To eleven digits, by Veltkamp's split, so that prices which were equal still tie after compounding."""
    scaled = level * (2**16 + 1)
    return scaled - (scaled - level)


def _candle(open_: Feature, high: Feature, low: Feature) -> dict[str, Feature]:
    """From prices in units of the day's close."""
    parts = {
        "KMID": 1 - open_,
        "KLEN": high - low,
        "KUP": high - maximum(open_, 1),
        "KLOW": minimum(open_, 1) - low,
        "KSFT": 2 - high - low,
    }
    features = {}
    for name, part in parts.items():
        features[name] = part / open_
        if name != "KLEN":
            features[f"{name}2"] = part / (parts["KLEN"] + _TINY)
    order = "KMID KLEN KMID2 KUP KUP2 KLOW KLOW2 KSFT KSFT2"
    return {name: features[name] for name in order.split()}


def _over_windows(bars: _Bars) -> dict[str, Callable[[int], Feature]]:
    returns, high, low, close, volume = bars
    log_volume, log_growth = (volume + 1).log(), (volume / volume.lag() + 1).log()
    rises, falls, turbulence = returns > 0, returns < 0, returns.abs() * volume

    def stochastic(n: int) -> Feature:
        lowest = low.rolling(n).min()
        return (close - lowest) / (high.rolling(n).max() - lowest + _TINY)

    return {
        "ROC": lambda n: close.lag(n) / close,
        "MA": lambda n: close.rolling(n).mean() / close,
        "STD": lambda n: close.rolling(n).std() / close,
        "BETA": lambda n: close.rolling(n).slope() / close,
        "RSQR": lambda n: close.rolling(n).r2(),
        "RESI": lambda n: close.rolling(n).residual() / close,
        "MAX": lambda n: high.rolling(n).max() / close,
        "MIN": lambda n: low.rolling(n).min() / close,
        "QTLU": lambda n: close.rolling(n).quantile(0.8) / close,
        "QTLD": lambda n: close.rolling(n).quantile(0.2) / close,
        "RANK": lambda n: close.rolling(n).rank(pct=True),
        "RSV": stochastic,
        "IMAX": lambda n: (high.rolling(n).argmax() + 1) / n,
        "IMIN": lambda n: (low.rolling(n).argmin() + 1) / n,
        "IMXD": lambda n: (high.rolling(n).argmax() - low.rolling(n).argmin()) / n,
        "CORR": lambda n: close.rolling(n).corr(log_volume),
        "CORD": lambda n: returns.rolling(n).corr(log_growth),
        "CNTP": lambda n: rises.rolling(n).mean(),
        "CNTN": lambda n: falls.rolling(n).mean(),
        "CNTD": lambda n: rises.rolling(n).mean() - falls.rolling(n).mean(),
        **_shares_of_change("SUM", close),
        "VMA": lambda n: volume.rolling(n).mean() / volume,
        "VSTD": lambda n: volume.rolling(n).std() / volume,
        "WVMA": lambda n: turbulence.rolling(n).std() / (turbulence.rolling(n).mean() + _TINY),
        **_shares_of_change("VSUM", volume),
    }


def _shares_of_change(name: str, level: Feature) -> dict[str, Callable[[int], Feature]]:
    """The rises, the falls and their difference, each as a share of all the movement in a window."""
    change = level.diff()
    rises, falls = maximum(change, 0), maximum(-change, 0)

    def share(moves: Feature, n: int) -> Feature:
        return moves.rolling(n).sum() / (rises.rolling(n).sum() + falls.rolling(n).sum() + _TINY)

    return {
        f"{name}P": lambda n: share(rises, n),
        f"{name}N": lambda n: share(falls, n),
        f"{name}D": lambda n: share(rises, n) - share(falls, n),
    }
