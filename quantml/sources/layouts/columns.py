"""What vendors call the columns of a table of prices. Each list is in order of preference."""

RETURNS = (
    "ret", "return", "returns", "total_return", "daily_return", "monthly_return", "ret_pct", "return_pct",
    "return_percent",
)  # fmt: skip
ADJUSTED = (
    "adj_close", "adjusted_close", "close_adj", "adjusted", "adj_price", "adjusted_price", "close_adjusted",
    "adj_last", "adj_prc", "adj_px", "adjusted_closing_price", "split_adjusted_close", "5_adjusted_close",
    "total_return_index",
)  # fmt: skip
RAW_CLOSES = ("raw_close", "unadjusted_close", "close_unadj")
CLOSES = (*RAW_CLOSES, "close", "close_last", "close_price", "closing_price", "px_last", "4_close")
PRICES = (*CLOSES, "price", "last", "prc")
VOLUMES = ("volume", "vol", "px_volume", "5_volume", "6_volume")
TRADED_VALUES = ("dollar_volume", "traded_value", "value_traded")
DIVIDENDS = ("dividend", "dividends", "ex_dividend", "div_cash", "dividend_amount", "7_dividend_amount")
SPLITS = (
    "split_ratio", "split_factor", "split_coefficient", "8_split_coefficient", "split", "splits",
    "stock_splits",
)  # fmt: skip
DELISTINGS = ("delisting_return", "delist_return", "delisting_ret", "delret", "dlret")
BAR = {
    part: (part, f"{part}_price", f"px_{part}", *others)
    for part, others in {
        "open": ["opening_price", "1_open"],
        "high": ["2_high"],
        "low": ["3_low"],
        "vwap": ["average_price"],
    }.items()
}
ADJUSTED_BAR = {part: (f"adj_{part}", f"adjusted_{part}", f"{part}_adj") for part in (*BAR, "volume")}
OTHERS = (
    "market_cap", "mktcap", "turnover", "shares_outstanding", "daily_vol", "n_days", "market_days", "member",
    "member_at_start", "member_at_end",
)  # fmt: skip
