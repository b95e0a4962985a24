"""The text that ROOT's TTree::Scan prints, with any number of dumps in one file."""

import re
from collections.abc import Iterable, Iterator

from cdms_jax.errors import require
from cdms_jax.features import canonical

_HEADER = re.compile(r"\s*\*\s*Row\s*\*", re.IGNORECASE)
_TOTAL = re.compile(r"==> (\d+) selected entr")


def is_header(line: str) -> bool:
    return _HEADER.match(line) is not None


def as_tab_separated(lines: Iterable[str]) -> Iterator[str]:
    """One header, then every dump's rows in that header's column order. Lines without stars are passed over."""
    names: list[str] = []
    order: list[int] = []
    rows = 0
    for text in map(str.strip, lines):
        if total := _TOTAL.match(text):
            require(total[1] == str(rows), f"a Scan dump lists {rows} rows, but says that it has {total[1]}.")
        if not text.startswith("*") or not text.strip("*"):
            continue
        fields = [field.strip() for field in text.strip("*").split("*")]
        if is_header(text):
            header = [canonical(field) for field in fields]
            if not names:
                names = header
                yield "\t".join(names) + "\n"
            require(sorted(header) == sorted(names), "its Scan dumps have different columns.")
            places = {name: index for index, name in enumerate(header)}
            order = [places[name] for name in names]
            rows = 0
        elif names:
            require(len(fields) == len(names) and text.endswith("*"), f"a Scan row is incomplete: {text[:40]!r}…")
            rows += 1
            yield "\t".join(fields[index] for index in order) + "\n"
