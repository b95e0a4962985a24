"""Which of a file's channels bears which name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cdms_jax.detector import Detector, by_side, default_channels, letter
from cdms_jax.errors import blame, listed, require
from cdms_jax.io.traces import Traces
from cdms_jax.table.setup import Setup

ABSENT = -1

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Wiring:
    channels: tuple[str, ...]
    rows: tuple[int, ...]  # where each is on the file's channel axis, or ABSENT
    ports: tuple[int, ...] = ()  # the digitiser's number for each, if it has them
    guessed: bool = False  # neither the file nor the user gave the names
    by_place: bool = False  # the names went by the order of this file's channels

    @property
    def present(self) -> tuple[str, ...]:
        return tuple(name for name, row in zip(self.channels, self.rows, strict=True) if row != ABSENT)


def wiring_of(traces: Traces, asked: Detector, earlier: Setup | None) -> Wiring:
    """Settings beat the wiring of earlier data, which beats what the file states, which beats the usual names."""
    if asked.channels:
        return _as_asked(traces, asked.channels, asked.inputs)
    if earlier:
        return replace(_as_before(traces, earlier), guessed=earlier.guessed_names, by_place=False)
    if traces.stated.channels:
        return _by_name(traces, traces.stated.channels)
    if traces.numbered:
        return replace(_by_port(traces, tuple(map(letter, traces.ports)), traces.ports), guessed=True)
    names = tuple(map(letter, range(traces.channels))) if traces.ports else default_channels(traces.channels)
    return replace(_by_place(traces, names, range(traces.channels)), guessed=True)


def together(files: Mapping[str, tuple[Traces, Wiring]]) -> list[Wiring]:
    """Wirings under which each column is one physical channel in all the files."""
    first_name, (first_traces, first) = next(iter(files.items()))
    wirings = []
    for name, (traces, own) in files.items():
        with blame(name):
            wirings.append(_like_first(traces, own, first_traces, first, first_name))
    everywhere = dict.fromkeys(channel for wiring in wirings for channel in wiring.channels)
    channels = first.channels if len(everywhere) == len(first.channels) else tuple(sorted(everywhere, key=by_side))
    for name, wiring in zip(files, wirings, strict=True):
        complete = len(wiring.channels) == len(channels)
        require(
            complete or (2 * len(wiring.channels) > len(channels) and not any(one.by_place for one in wirings)),
            f"{name}: has the channels {listed(wiring.channels, 16)}, but the files have {listed(channels, 16)} "
            "among them. Extract them apart, or name the channels with detector.channels.",
        )
    _require_no_contradicted_guess(dict(zip(files, wirings, strict=True)))
    ports = {name: port for wiring in wirings for name, port in zip(wiring.channels, wiring.ports, strict=False)}
    return [_widened(wiring, channels, ports) for wiring in wirings]


def _require_no_contradicted_guess(wirings: Mapping[str, Wiring]) -> None:
    """The usual order is no safe guess beside a file that states another."""
    unnamed = next((name for name, wiring in wirings.items() if wiring.guessed and wiring.by_place), None)
    for name, wiring in wirings.items():
        require(
            unnamed is None or wiring.guessed or wiring.channels == wirings[unnamed].channels,
            f"{unnamed}: does not name its channels, and {name} has its own in the order "
            f"{listed(wiring.channels, 16)}. Give the order of the unnamed ones with detector.channels.",
        )


def _like_first(traces: Traces, own: Wiring, first_traces: Traces, first: Wiring, first_name: str) -> Wiring:
    """Names that went by place in the first file stay with those channels, wherever another file has them."""
    theirs = _identities(first_traces)
    ours = _identities(traces)
    if not (first.by_place and own.by_place and theirs and ours):
        return own
    require(
        all(theirs[row] in ours for row in first.rows),
        f"has other channels ({listed(ours, 16)}) than {first_name} ({listed(theirs, 16)}), and one column would "
        "mix them. Extract them apart.",
    )
    return replace(first, rows=tuple(ours.index(theirs[row]) for row in first.rows))


def _identities(traces: Traces) -> tuple[str, ...]:
    return traces.stated.channels or tuple(f"port {port}" for port in traces.ports)


def _widened(wiring: Wiring, channels: tuple[str, ...], ports: Mapping[str, int]) -> Wiring:
    rows = dict(zip(wiring.channels, wiring.rows, strict=True))
    return replace(
        wiring,
        channels=channels,
        rows=tuple(rows.get(name, ABSENT) for name in channels),
        ports=tuple(ports[name] for name in channels) if wiring.ports and len(ports) == len(channels) else (),
    )


def _as_asked(traces: Traces, names: tuple[str, ...], inputs: tuple[int, ...] | None) -> Wiring:
    stated = traces.stated.channels or ()
    count = traces.channels
    if inputs and traces.numbered:
        require(set(inputs) & set(traces.ports), f"has none of detector.inputs, only {listed(traces.ports, 16)}.")
        return _by_port(traces, names, inputs)
    if inputs:
        require(max(inputs) < count, f"detector.inputs asks for input {max(inputs)}, but there are 0 to {count - 1}.")
        return _by_place(traces, names, inputs)
    if set(names) <= set(stated) or set() < set(stated) <= set(names):
        if names != stated and set(names) == set(stated):
            _log.warning(
                "The file's channels %s are matched by name. To rename them in order, set detector.inputs.",
                listed(stated, 16),
            )
        return _by_name(traces, names)
    if traces.numbered and len(names) > max(traces.ports):
        return _by_port(traces, names, range(len(names)))
    require(
        len(names) == count,
        f"has {count} channels{f' ({listed(stated, 16)})' if stated else ''}, but detector.channels names "
        f"{len(names)}. Name them all, or say which inputs they are with detector.inputs.",
    )
    return _by_place(traces, names, range(count))


def _as_before(traces: Traces, earlier: Setup) -> Wiring:
    """A file laid out like the earlier ones is read as they were. In any other, the names must speak for themselves."""
    trained = earlier.detector.channels or ()
    inputs = earlier.detector.inputs or ()
    before = earlier.file_names
    # Version 0.1.0 read no names from MIDAS files or for a single channel, and went by place.
    stated = () if earlier.ports is None and (traces.ports or traces.channels == 1) else traces.stated.channels or ()
    if earlier.ports and set(earlier.ports) & set(traces.ports):
        return _by_port(traces, trained, earlier.ports)
    if stated and (not before or not inputs or tuple(before[row] for row in inputs) == trained):
        return _by_name(traces, trained)
    # If the earlier files had our names on the wrong channels, one in another order may have been put right.
    if stated and (stated == before or (set(stated) == set(before) and not set(trained) <= set(before))):
        return _wiring(traces, trained, [stated.index(before[row]) for row in inputs])
    unnamed = not stated and not (earlier.ports and traces.ports)
    if unnamed and inputs and traces.channels == earlier.file_channels:
        return _by_place(traces, trained, inputs)
    require(
        unnamed and traces.channels == len(trained),
        f"has {f'the channels {listed(stated, 16)}' if stated else f'{traces.channels} unnamed channels'}, and it is "
        f"not clear which of them are the earlier data's {listed(trained, 16)}. Name them with detector.channels.",
    )
    return _by_place(traces, trained, range(traces.channels))


def _by_name(traces: Traces, names: tuple[str, ...]) -> Wiring:
    stated = traces.stated.channels or ()
    return _wiring(traces, names, [stated.index(name) if name in stated else ABSENT for name in names])


def _by_port(traces: Traces, names: tuple[str, ...], ports: Sequence[int]) -> Wiring:
    rows = tuple(traces.ports.index(port) if port in traces.ports else ABSENT for port in ports)
    return Wiring(names, rows, tuple(ports))


def _by_place(traces: Traces, names: tuple[str, ...], places: Sequence[int]) -> Wiring:
    """Places count along the digitiser's ports, if it has them."""
    order = sorted(range(traces.channels), key=traces.ports.__getitem__) if traces.ports else range(traces.channels)
    return replace(_wiring(traces, names, [order[place] for place in places]), by_place=True)


def _wiring(traces: Traces, names: tuple[str, ...], rows: Sequence[int]) -> Wiring:
    ports = tuple(traces.ports[row] for row in rows) if traces.ports and ABSENT not in rows else ()
    return Wiring(names, tuple(rows), ports)
