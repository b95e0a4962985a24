"""One self-contained HTML page. All text on it is escaped."""

import base64
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from cdms_jax.report.cells import as_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000", "#999999")
PART_COLOURS = {"train": COLOURS[0], "validation": COLOURS[2], "held_out": COLOURS[3]}
_STYLE: Any = {
    "axes.prop_cycle": matplotlib.cycler(color=COLOURS),  # type: ignore[attr-defined]
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9.5,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
_MOST_OPEN_ROWS = 20
_DPI = 130
_CSS_DPI = 100
_MARGINS_IN = {"left": 0.75, "right": 0.15, "top": 0.45, "bottom": 0.55, "between": 0.8}  # for ticks and one label


class Page:
    def __init__(self, title: str, *, simulated: bool = False, pdfs: bool = True) -> None:
        self._title = title
        self._simulated = simulated
        self._with_pdfs = pdfs
        self._blocks: list[dict[str, Any]] = []
        self._pdfs: dict[str, bytes] = {}

    def heading(self, text: str) -> None:
        self._add("heading", text=text)

    def lead(self, text: str) -> None:
        """The page's main finding."""
        self._add("lead", text=text)

    def text(self, text: str) -> None:
        self._add("text", text=text)

    def bullets(self, lines: Iterable[str]) -> None:
        self._add("list", lines=list(lines))

    def code(self, summary: str, text: str) -> None:
        self._add("code", summary=summary, text=text)

    def table(self, table: pd.DataFrame, *, folded_as: str | None = None) -> None:
        """With `folded_as`, a long table shows only that text until it is opened."""
        header, rows, numeric = as_text(table)
        summary = folded_as if len(rows) > _MOST_OPEN_ROWS else None
        self._add("table", header=header, rows=rows, numeric=numeric, summary=summary)

    @contextmanager
    def figure(
        self,
        name: str,
        caption: str,
        rows: int = 1,
        columns: int = 1,
        size: tuple[float, float] = (9, 3.6),
        *,
        fixed: bool = False,
        **grid: Any,
    ) -> Iterator[Any]:
        """Yield a flat array of axes to draw on. `name` is that of the PDF.

        One row of plain axes may have `fixed` margins, as finding them costs more than the drawing does.
        """
        with matplotlib.rc_context(_STYLE):
            figure = Figure(size, dpi=_DPI, layout=None if fixed else "constrained")
            canvas = FigureCanvasAgg(figure)
            if fixed:
                _set_margins(figure, columns)
            yield figure.subplots(rows, columns, squeeze=False, **grid).ravel()
            if self._simulated:
                figure.suptitle("simulated", x=0.995, ha="right", fontsize=8, color=COLOURS[3])
            png = io.BytesIO()
            canvas.print_png(png)  # `savefig` would first draw it once more, to lay it out
            if self._with_pdfs:
                figure.set_layout_engine(None)  # it is laid out already
                pdf = io.BytesIO()
                figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
                self._pdfs[name] = pdf.getvalue()
        self._add(
            "figure", caption=caption, width=round(size[0] * _CSS_DPI), png=base64.b64encode(png.getvalue()).decode()
        )

    def html(self, *, whole: bool = True) -> str:
        """If not `whole`, only the contents, for a notebook's cell."""
        source = Path(__file__).with_name("page.html.j2").read_text(encoding="utf-8")
        template = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source)
        return template.render(title=self._title, simulated=self._simulated, blocks=self._blocks, whole=whole)

    def write(self, path: Path) -> None:
        """Write the page, and any PDFs into a folder `figures` beside it."""
        path.write_text(self.html(), encoding="utf-8")
        for name, pdf in self._pdfs.items():
            (path.parent / "figures").mkdir(exist_ok=True)
            (path.parent / "figures" / f"{name}.pdf").write_bytes(pdf)

    def _add(self, kind: str, **contents: Any) -> None:
        self._blocks.append(
            {"kind": kind, "number": 1 + sum(block["kind"] == kind for block in self._blocks), **contents}
        )


def _set_margins(figure: Figure, columns: int) -> None:
    width, height = figure.get_size_inches()
    left, right, top, bottom, between = _MARGINS_IN.values()
    panel = (width - left - right - (columns - 1) * between) / columns
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height, between / panel)


def literal(text: object) -> str:
    """Users' text for a figure, where Matplotlib would read a $ as the start of a formula."""
    return str(text).replace("$", r"\$")
