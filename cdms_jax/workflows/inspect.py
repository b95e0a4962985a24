"""`inspect`: what a trace file holds."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cdms_jax.errors import listed, require
from cdms_jax.extraction import job
from cdms_jax.extraction.preview import previews
from cdms_jax.extraction.source import ExtractSettings, open_source
from cdms_jax.io.output import check_free, staged

_MOST_EVENTS = 50


def describe(path: Path, settings: ExtractSettings) -> pd.DataFrame:
    with open_source(path, settings) as source:
        traces, loaders = source.traces, source.traces.loaders(64)
        first = next(loaders)()
        events = traces.events or len(first.traces) + sum(len(load().traces) for load in loaders)

    def origin(name: str) -> str:
        return "setting" if getattr(settings.detector, name) else "file" if getattr(traces.stated, name) else "default"

    rows = [
        ("format", traces.format + (", simulated" if traces.simulated else ""), "file"),
        ("events", f"{events:,}", "file"),
        ("samples", f"{traces.samples:,} of {traces.dtype}", "file"),
        ("channels", f"{listed(source.channels, 16)} (of {traces.channels} inputs)", origin("channels")),
        ("sample rate", f"{source.sample_rate_hz:,.0f} Hz", origin("sample_rate_hz")),
        ("trigger", f"sample {source.pretrigger_samples}", origin("pretrigger_samples")),
        ("labels", listed(first.columns) or "none", "file"),
        *((topic, note, "file") for topic, note in traces.notes.items()),
    ]
    return pd.DataFrame(rows, columns=["", "value", "from"])


def draw(
    path: Path, events: Sequence[int], output: Path, settings: ExtractSettings, *, overwrite: bool = False
) -> None:
    from cdms_jax.report.page import Page
    from cdms_jax.report.pulses import add_event

    require(len(events) <= _MOST_EVENTS, f"At most {_MOST_EVENTS} events go on one page.")
    require(output.suffix.lower() == ".html", f"{output}: the name must end in .html.")
    check_free(output, overwrite=overwrite, inputs=[path])
    extraction = job.plan([path], settings)
    page = Page(str(path), simulated=extraction.record.simulated, pdfs=False)
    page.table(describe(path, settings))
    with open_source(path, settings) as source:
        for event in previews(source, extraction.calibration, events):
            add_event(page, event)
    with staged(output, overwrite=overwrite) as draft:
        page.write(draft)
