"""Drawing what a model says of itself."""

import pandas as pd

from cdms_jax.models.exhibits import Bars, Curves, Exhibit, Listing
from cdms_jax.report import plots
from cdms_jax.report.page import Page, literal


def add_exhibits(page: Page, exhibits: list[Exhibit]) -> None:
    for exhibit in exhibits:
        match exhibit:
            case Listing():
                page.text(exhibit.caption)
                page.table(pd.DataFrame(exhibit.columns))
            case Bars():
                with page.figure(exhibit.name, exhibit.caption, size=(9.6, 3.2)) as (axis,):
                    plots.coefficients(axis, exhibit.labels, exhibit.heights)
                    axis.set(ylabel=literal(exhibit.y_label))
            case Curves():
                _add_curves(page, exhibit)
            case _:
                page.text(str(exhibit))


def _add_curves(page: Page, curves: Curves) -> None:
    with page.figure(curves.name, curves.caption, size=(6, 3.4), fixed=True) as (axis,):
        for label, values in curves.lines.items():
            plots.band(axis, curves.x, values, label=literal(label))
        axis.set(xlabel=literal(curves.x_label), ylabel=literal(curves.y_label))
        if curves.logarithmic:
            plots.logarithmic(axis)
        axis.legend()
