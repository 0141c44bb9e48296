"""Holdings as people save them, and the trades from there to the target."""

import pandas as pd
import pytest

import quantml as qm
from quantml.errors import InputError
from quantml.live import holdings

KNOWN = {name: name for name in ("AAPL", "NA", "BRK.B")}


def understood(tmp_path, text, known=KNOWN, **options):
    (tmp_path / "held.csv").write_text(text, encoding="utf-8")
    return holdings.interpret(holdings.read(tmp_path / "held.csv", **options), known)


@pytest.mark.parametrize(
    ("text", "wealth"),
    [
        ("asset,weight\nAAPL,0.5\nNA,-0.1\n", None),
        ("asset,weight\n,(share)\nAAPL,0.5\nNA,-0.1\n", None),
        (",weight\nAAPL,0.5\nNA,-0.1\n", None),
        ("Ticker;Weight\r\naapl;50,0%\r\n\r\nNA;-10,0%\r\nCash;60,0%\r\n", None),
        ("Symbol\tWeight (%)\nAAPL\t50\nNA\t-10\n", None),
        ("asset,weight\nAAPL,50\nNA,-10\nCASH,60\n", None),
        ("asset,amount\nAAPL,3000\nNA,-1000\nAAPL,2000\nUSD,6000\n", 10_000),
        ("ticker,shares,price\nAAPL,25,200\nNA,-100,10\ncash,6000,\n", 10_000),
        (
            "\ufeffPositions as of 31 March\n\nDescription,Symbol,Qty,Market Value ($)\n"
            'Apple,AAPL,25,"$5,000.00"\n'
            'Bank,NA,-100,"($1,000.00)"\n--,Cash & Cash Investments,--,"$6,000.00"\n'
            '--,Account Total,--,"$10,000.00"\n',
            10_000,
        ),
    ],
)
def test_every_way_of_saving_the_same_holdings_reads_alike(tmp_path, text, wealth):
    held = understood(tmp_path, text)
    assert held.weights.to_dict() == pytest.approx({"AAPL": 0.5, "NA": -0.1})
    assert held.wealth == wealth


def test_workbooks_frames_and_dicts_serve_too(tmp_path):
    frame = pd.DataFrame({"permno": [10107, "cash"], "value": [300.0, 100.0]})
    frame.to_excel(tmp_path / "held.xlsx", index=False)
    for source in (tmp_path / "held.xlsx", frame, frame.set_index("permno"), {10107: 0.75}):
        assert holdings.interpret(holdings.read(source), {"10107": 10107}).weights.to_dict() == {10107: 0.75}
    assert holdings.interpret(holdings.read({}), KNOWN).weights.empty


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("AAPL,0.5\nNA,0.5\n", "needs a header"),
        ("asset,shares\nAAPL,10\n", "asset,shares,price"),
        ("asset,weight\nAAPL,50\nNA,20\n", "neither 1 nor 100"),
        ("asset,weight\nAAPL,0.5\ncash,0.2\n", "70.0% with its cash"),
        ("asset,value\nAAPL,0.5\nNA,0.2\n", "looks like weights"),
        ("asset,value\nAAPL,100\nNA,-100\n", "Add a row for cash"),
        ("asset,value\nAAPL,100\nNA,n/a\n", "row 3.*has no number"),
        ("asset,value\nAAPL,100\nNA,\ncash,50\n", "no size for 'NA'"),
        ("asset;value\nAAPL;1.500\n", "--decimal"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        understood(tmp_path, text)


def test_a_firm_whose_ticker_is_cash_is_not_taken_for_money(tmp_path):
    with pytest.raises(InputError, match="Cash balance"):
        understood(tmp_path, "asset,value\nCASH,100\n", {"CASH": "CASH"})
    held = understood(tmp_path, "asset,value\nCASH,100\nCash balance,300\n", {"CASH": "CASH"})
    assert held.weights.to_dict() == {"CASH": 0.25}


def test_trades_sell_what_is_outside_the_universe_and_keep_to_the_buffer():
    data, months = qm.Data(), pd.date_range("2020-01-31", periods=3, freq="ME")
    data.add("t/r", pd.DataFrame({"A": 0.03, "B": 0.02, "C": 0.01, "D": 0.09}, months), kind="returns")

    def build(data):
        r = data["t/r"]
        settings = {"portfolio": qm.Portfolio(r, qm.sizing.TopN(2), buffer=0.05), "fill": "same_close"}
        return qm.Study({}, qm.forward_return(r), {"m": r}, months, universe=r < 0.05, **settings)

    prediction = qm.predict(build, as_of=months[-1], holdings={"A": 0.47, "D": 0.2, "gone": -0.1})
    assert prediction.trades.loc["m", "trade"].to_dict() == {"A": 0, "B": 0.5, "D": -0.2, "gone": 0.1}
    assert any("are sold: gone" in note for note in prediction.notes)


@pytest.mark.parametrize(
    "text",
    [
        "Account,Name,Symbol,Shares,Share Price,Total Value,\n7,Apple,AAPL,25,200,5000,\n"
        "7,Bank,NA,10,100,1000,\n"
        "7,Federal Fund,VMFXX,4000,1,4000,\n\n\nAccount,Trade Date,Symbol,Shares,Amount,\n"
        "7,01/02/2020,AAPL,5,-900,\n",
        "Account,Symbol,Description,Change,Current Value,Type\nZ,CORE**,HELD IN CASH,,$4300.00,Cash,\n"
        "Z,AAPL,APPLE,+$1.00,$5000.00,Cash,\nZ,NA,BANK,,$1000.00,Cash,\nZ,Pending Activity,,-$300.00,,,\n\n"
        '"Figures are as of the close, and unaudited"',
        "Positions\n\nBrokerage\nSymbol,Qty,Market Value\nAAPL,15,3000\nCash & Cash Investments,--,4000\n"
        "Account Total,--,7000\n\n"
        "Pension\nSymbol,Qty,Market Value\nAAPL,10,2000\nNA,10,1000\n"
        "Account Total,--,3000\n",
        "Account,Balance\nOwn,10000\n\nSymbol,Description,Value $\nAAPL,Apple,5000\n,Cash,4000\n"
        ",Total,9000\n\n"
        "Funds\nTicker,Units,Market Value\nNA,10,1000\n",
    ],
    ids=["transactions below", "pending cash", "two accounts", "a summary and sections"],
)
def test_a_brokers_export_gives_all_its_positions_and_nothing_else(tmp_path, text):
    held = understood(tmp_path, text)
    assert held.weights.to_dict() == pytest.approx({"AAPL": 0.5, "NA": 0.1})
    assert held.wealth == 10_000
