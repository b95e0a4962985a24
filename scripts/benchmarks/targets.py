"""The targets for whole commands, beside what was measured."""

import pandas as pd

_MEMORY = "warm peak memory (MB)"
_EACH = "`train split=leave_one_out`"
_OLS = "`train model=ols seeds=50`, "
_TENFOLD = {
    "`extract`": ("`extract` .h5, 10,000 events", "`extract` .h5, 100,000 events"),
    "`select`": ("`select`, 20,000 rows", "`select`, 200,000 rows"),
    "`train`": (f"{_OLS}100,000 rows", f"{_OLS}1,000,000 rows"),
    "`predict`": ("`predict`, 200,000 rows", "`predict`, 2,000,000 rows"),
    "`physics`": ("`physics`, 3,000 events of 12 channels", "`physics`, 30,000 events of 12 channels"),
}
_AT_MOST = (
    (_EACH, "warm (s)", 6),
    (f"{_EACH}, 100 positions, 20,000 rows", "warm (s)", 60),
    ("`train model=ols split=leave_one_out`, 200 positions, 200,000 rows", _MEMORY, 1024),
    (f"{_OLS}1,000,000 rows", "warm (s)", 8),
    (f"{_OLS}1,000,000 rows", _MEMORY, 1536),
    ("`reproduce`, without symbolic regression", "warm (s)", 90),
    ("`--help`", "warm (s)", 0.3),
    ("`predict`, 1 row", "warm (s)", 2),
    ("`demo`", "warm (s)", 30),
)
_SHARES_OF_PLAIN = {"lz4": 80, "gz": 70}


def targets(commands):
    """For those of the commands that were run."""
    table = commands.set_index("command")
    rows = [
        _row(f"{command} {column[column.index('(') :]}", table.loc[command, column], most=most)
        for command, column, most in _AT_MOST
        if command in table.index
    ]
    seconds = table["warm (s)"]
    for suffix, least in _SHARES_OF_PLAIN.items():
        if (command := f"`extract` .mid.{suffix}, 100,000 events") in seconds:
            share = 100 * seconds["`extract` .mid, 100,000 events"] / seconds[command]
            rows.append(_row(f"`extract` of .mid.{suffix}, share of plain .mid's rate (%)", share, least=least))
    for name, (small, large) in _TENFOLD.items():
        if large in table.index:
            growth = (table.loc[large, ["warm (s)", _MEMORY]] / table.loc[small, ["warm (s)", _MEMORY]]).max()
            rows.append(_row(f"{name}: growth of time or memory for ten times the input", growth, most=10))
    return pd.DataFrame(rows, columns=["target", "measured", "limit", "met"])


def _row(name, value, *, most=None, least=None):
    met = value <= most if least is None else value >= least
    return name, float(value), f"≤ {most}" if least is None else f"≥ {least}", "yes" if met else "NO"
