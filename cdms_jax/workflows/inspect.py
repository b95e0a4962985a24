"""`inspect`: what a trace file holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdms_jax.detector import TRIGGER_TYPES
from cdms_jax.errors import listed, require
from cdms_jax.extraction import job
from cdms_jax.extraction.preview import Overview, overview, previews
from cdms_jax.extraction.source import ExtractSettings, Source, open_source
from cdms_jax.features import reasons_in, tally
from cdms_jax.io.output import check_free, staged

_MOST_EVENTS = 50


class Description(NamedTuple):
    table: pd.DataFrame  # each fact, and where it came from
    overview: Overview


def describe(path: Path, settings: ExtractSettings) -> Description:
    with open_source(path, settings) as source:
        seen = overview(source)
    traces = source.traces
    dead = listed(np.array(source.channels)[~seen.live], 16)
    sampled = f"first {seen.judged} physics events" if seen.judged > 1 else "first physics event"
    rows = [
        ("format", traces.format + (", simulated" if traces.simulated else ""), "file"),
        ("events", f"{seen.events:,}", "file"),
        ("trigger types", _trigger_types(seen), "file"),
        ("samples", f"{traces.samples:,} of {traces.dtype}", "file"),
        ("channels", f"{listed(source.channels, 16)} (of {traces.channels} inputs)", _origin(source, "channels")),
        *([("channel numbers", listed(source.wiring.ports, 16), "file")] if traces.numbered else []),
        ("sample rate", f"{source.sample_rate_hz:,.0f} Hz", _origin(source, "sample_rate_hz")),
        ("trigger", f"sample {source.pretrigger_samples}", _origin(source, "pretrigger_samples")),
        ("labels", listed(seen.columns, 16) or "none", "file"),
        *([("dead channels", dead or "none", sampled)] if seen.judged else []),
        *([("flagged", tally(reasons_in(seen.flags)), sampled)] if seen.judged else []),
        *((topic, note, "file") for topic, note in traces.notes.items()),
    ]
    return Description(pd.DataFrame(rows, columns=["", "value", "from"]), seen)


def draw(
    path: Path,
    description: Description,
    events: Sequence[int] | None,
    output: Path,
    settings: ExtractSettings,
    *,
    overwrite: bool = False,
) -> None:
    """The description, the noise spectrum and these events; without any, the first clean one."""
    from cdms_jax.report.page import Page
    from cdms_jax.report.pulses import add_event, add_noise

    events = events or [description.overview.first_clean or 0]
    require(len(events) <= _MOST_EVENTS, f"At most {_MOST_EVENTS} events go on one page.")
    require(output.suffix.lower() == ".html", f"{output}: the name must end in .html.")
    check_free(output, overwrite=overwrite, inputs=[path])
    extraction = job.plan([path], replace(settings, amplitudes=True))
    live = description.overview.live
    page = Page(str(path), simulated=extraction.record.simulated, pdfs=False)
    page.table(description.table)
    with open_source(extraction.inputs[0], settings) as source:
        for event in previews(source, extraction.calibration if settings.amplitudes else None, events, live):
            add_event(page, event)
    if extraction.calibration:
        add_noise(page, extraction.calibration, live)
    with staged(output, overwrite=overwrite) as draft:
        page.write(draft)


def _origin(source: Source, setting: str) -> str:
    if getattr(source.settings.detector, setting):
        return "setting"
    if setting == "pretrigger_samples" and source.pulse_offset:
        return "the pulses"
    if getattr(source.traces.stated, setting):
        return "file"
    return "guessed: set detector.channels" if setting == "channels" else "default"


def _trigger_types(seen: Overview) -> str:
    counts = [
        f"{count:,} {TRIGGER_TYPES.get(kind, f'of type {kind}')}" for kind, count in sorted(seen.trigger_types.items())
    ]
    lost = [f"{seen.not_read_out:,} not read out"] if seen.not_read_out else []
    return listed([*counts, *lost], 16) or "not stated"
