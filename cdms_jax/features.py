"""Column names, units and feature sets. Times are in seconds and positions in mm."""

import re
from collections import Counter
from collections.abc import Iterable

from cdms_jax.detector import reference_channel
from cdms_jax.errors import listed

RISING_PERCENT = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95)
FALLING_PERCENT = (95, 90, 80, 40, 20)
# In the order in which a pulse passes them.
CROSSINGS = (*(f"r{level}" for level in RISING_PERCENT), "r100", *(f"f{level}" for level in FALLING_PERCENT))
TIME_ZERO = "r20"
# Each reduced feature is one crossing less another; None is the reference channel's time zero.
REDUCED = {"start": ("r20", None), "rise": ("r50", "r20"), "fall": ("f20", "f40"), "width": ("f80", "r80")}
FIT_QUANTITIES = ("amp", "integral", "delay", "chi2")
MOST_TEMPLATES = 16
TEMPLATE_AMPLITUDES = tuple(f"amp{number}" for number in range(MOST_TEMPLATES))  # of the multi-template fit
FIT_DELAY = "fit_delay"  # these two are of that fit too, and belong to no one channel
FIT_CHI2 = "fit_chi2"
QUANTITIES = (*CROSSINGS, *REDUCED, *FIT_QUANTITIES, *TEMPLATE_AMPLITUDES, "gain", "shift")
TIMES = (*CROSSINGS, *REDUCED, "delay")

FEATURE_SETS = ("reduced", "timing", "full")
COORDINATES = ("x", "y", "z")
TARGETS = (*COORDINATES, "radius")
IDENTITY = ("series", "event_number", "trigger_type")  # as the acquisition gave them
STAMP = "measured_with"  # the column that says how each row was measured

_QUANTITY = "|".join(QUANTITIES)
# CDMSBats puts the algorithm after the channel, as in PAWKr20. Its sums PT, PS1 and PS2 are no channels.
_PROCESSED = r"(?:T|S[12]|[A-F](?:S[12])?)(?:WK|[ON]F)[a-z]"
_COLUMN = re.compile(rf"P(?!{_PROCESSED})(\w+?)({_QUANTITY})")
_PROCESSED_QUANTITIES = {f"WK{name}": name for name in CROSSINGS} | {
    "OFamps": "amp",
    "OFdelay": "delay",
    "OFchisq": "chi2",
    "INTall": "integral",
}
_PROCESSED_COLUMN = re.compile(rf"P([A-F](?:S[12])?)({'|'.join(_PROCESSED_QUANTITIES)})")
# As people write them: any case, stray spaces, and the paper's form without the leading P.
_SPELLING = re.compile(rf"(?:P(\w+?)|([A-OQ-Z](?:S[12])?))({_QUANTITY})", re.IGNORECASE)
_USUAL_CHANNEL = re.compile(r"[A-F](S[12])?")
_PLAIN = {
    name.lower(): name
    for name in (*TARGETS, "event", "file", "flags", "cuts", "time", "energy", "Row", *IDENTITY, FIT_DELAY, FIT_CHI2)
}
_IN_MILLIMETRES = re.compile(rf"({'|'.join(TARGETS)})\s*[(\[]\s*mm\s*[)\]]", re.IGNORECASE)


def column(channel: str, quantity: str) -> str:
    return f"P{channel}{quantity}"


def parse(name: str) -> tuple[str, str] | None:
    """The channel and quantity of a pulse column, or None for any other column."""
    match = _COLUMN.fullmatch(name)
    return (match[1], match[2]) if match and match[1] == match[1].upper() else None


def canonical(name: object) -> str:
    """Our spelling of a column name. Names that mean nothing to us only lose their outer spaces."""
    text = str(name).strip()
    squeezed = "".join(text.split())
    if match := _PROCESSED_COLUMN.fullmatch(squeezed):
        return column(match[1], _PROCESSED_QUANTITIES[match[2]])
    if not re.match(f"P{_PROCESSED}", squeezed) and (match := _SPELLING.fullmatch(squeezed)):
        return column((match[1] or match[2]).upper(), match[3].lower())
    return _PLAIN.get(squeezed.lower(), text)


def canonical_names(names: Iterable[object]) -> list[str]:
    """A header in our spelling. An unusual channel needs several columns, or `preamp` would be one."""
    given_names = [str(name).strip() for name in names]
    plain = [canonical(name) for name in given_names]
    pairs = [(given, _without_millimetres(ours, plain)) for given, ours in zip(given_names, plain, strict=True)]
    channels = [(parse(ours) or ("",))[0] for _, ours in pairs]
    counts = Counter(channels)
    return [
        ours if not channel or counts[channel] >= 3 or _USUAL_CHANNEL.fullmatch(channel) else given
        for (given, ours), channel in zip(pairs, channels, strict=True)
    ]


def _without_millimetres(name: str, header: list[str]) -> str:
    """`y (mm)` is `y`, unless the header has that too."""
    match = _IN_MILLIMETRES.fullmatch(name)
    return match[1].lower() if match and match[1].lower() not in header else name


def is_processed_quantity(name: str) -> bool:
    """Whether this is CDMSBats' name for one of our columns."""
    return _PROCESSED_COLUMN.fullmatch(name) is not None


def is_known(name: str) -> bool:
    return parse(name) is not None or name in _PLAIN.values()


def is_number(name: str) -> bool:
    """Whether a column must hold numbers."""
    return parse(name) is not None or name in (*TARGETS, "energy", FIT_DELAY, FIT_CHI2)


def is_time(name: str) -> bool:
    parsed = parse(name)
    return parsed is not None and parsed[1] in TIMES


def channels_of(names: Iterable[str]) -> tuple[str, ...]:
    """The channels that have columns among `names`, sorted so that column order has no effect."""
    return tuple(sorted({parsed[0] for name in names if (parsed := parse(name))}))


def feature_names(feature_set: str, channels: tuple[str, ...], reference: str | None = None) -> tuple[str, ...]:
    """The columns of a named set, in the published order, without the one that is zero by definition."""
    reference = reference or reference_channel(channels)
    if feature_set == "reduced":
        names = [column(channel, quantity) for quantity in REDUCED for channel in channels]
    else:
        names = [column(channel, "amp") for channel in channels] if feature_set == "full" else []
        names += [column(channel, quantity) for channel in channels for quantity in CROSSINGS]
    zero = (column(reference, TIME_ZERO), column(reference, "start"))
    return tuple(name for name in names if name not in zero)


def amplitude_names(channels: Iterable[str], count: int) -> tuple[str, ...]:
    """The columns of the multi-template fit with this many templates, a channel at a time."""
    return tuple(column(channel, quantity) for channel in channels for quantity in TEMPLATE_AMPLITUDES[:count])


def template_count(names: Iterable[str]) -> int:
    """How many templates a channel has in the multi-template fit that gave these columns; 0 if none did."""
    quantities = {parsed[1] for name in names if (parsed := parse(name))}
    return next((count for count, name in enumerate(TEMPLATE_AMPLITUDES) if name not in quantities), MOST_TEMPLATES)


def uses_calibration(names: Iterable[str]) -> bool:
    quantities = {(parse(name) or (None, name))[1] for name in names}
    return not quantities.isdisjoint({*FIT_QUANTITIES, *TEMPLATE_AMPLITUDES, FIT_DELAY, FIT_CHI2})


def reasons_in(marks: Iterable[str]) -> Counter[str]:
    """How many rows have each reason, whatever their channels."""
    return Counter(mark.partition(":")[0] for text in marks if text for mark in text.split("|"))


def tally(reasons: Counter[str]) -> str:
    return listed((f"{count} {reason}" for reason, count in reasons.most_common()), 12) or "none"
