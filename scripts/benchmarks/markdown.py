"""Tables for docs/benchmarks.md."""


def markdown(table):
    rows = [[_cell(value) for value in row] for row in table.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [list(table), ["---"] * table.shape[1], *rows])


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if value >= 200 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"
