"""Why rows cannot be used. The reasons are bits, and become the text of the column `flags` when it is written."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int, UInt64

from cdms_jax.flags import Flag


@dataclass(eq=False)
class Marks:
    given: Int[np.ndarray, " row"]  # what the table came with, as a place in `texts`
    texts: list[str]  # the first is empty
    bits: UInt64[np.ndarray, " row"]  # one for each of `reasons`
    reasons: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, table: pd.DataFrame, column: str = "flags") -> Marks:
        """The marks in a column. One that other programs read back as NaN or 0 is empty."""
        bits = np.zeros(len(table), np.uint64)
        if column not in table:
            return cls(np.zeros(len(table), int), [""], bits)
        codes, values = pd.factorize(table[column])
        texts = ["" if value == 0 else str(value).strip() for value in values]
        places = np.array([place if text else 0 for place, text in enumerate(texts, 1)] + [0])  # NaN has the code −1
        return cls(places[codes], ["", *texts], bits)

    @property
    def clean(self) -> Bool[np.ndarray, " row"]:
        return (self.given == 0) & (self.bits == 0)

    def add(self, rows: Bool[np.ndarray, " row"], flag: Flag, detail: str = "") -> None:
        reason = str(flag.name).lower() + (f":{detail}" if detail else "")
        if reason not in self.reasons:
            self.reasons.append(reason)
        self.bits[rows] |= np.uint64(1 << self.reasons.index(reason))

    def add_if_clean(self, rows: Bool[np.ndarray, " row"], flag: Flag, detail: str = "") -> None:
        """For a reason that may only follow from an earlier one."""
        self.add(rows & self.clean, flag, detail)

    def take(self, rows: np.ndarray | slice) -> Marks:
        return Marks(self.given[rows].copy(), self.texts, self.bits[rows].copy(), list(self.reasons))

    def text(self) -> np.ndarray:
        """Each row's reasons, joined by |."""
        result = np.full(len(self.bits), "", object)
        marked = ~self.clean
        patterns, pattern_of = self._patterns(marked)
        result[marked] = np.array(["|".join(pattern) for pattern in patterns], object)[pattern_of]
        return result

    def counts(self, *, first_only: bool = False) -> Counter[str]:
        """How many rows have each reason, whatever its channels."""
        patterns, pattern_of = self._patterns(~self.clean)
        counts = Counter[str]()
        for pattern, rows in zip(patterns, np.bincount(pattern_of), strict=True):
            names = [reason.partition(":")[0] for reason in pattern]
            counts.update(dict.fromkeys(names[:1] if first_only else names, int(rows)))
        return counts

    def _patterns(self, rows: np.ndarray) -> tuple[list[list[str]], np.ndarray]:
        """The different lists of reasons among these rows, and which one each has."""
        bits, bits_of = np.unique(self.bits[rows], return_inverse=True)
        pairs, pair_of = np.unique(self.given[rows] * len(bits) + bits_of, return_inverse=True)
        return [self._listed(pair // len(bits), int(bits[pair % len(bits)])) for pair in pairs], pair_of

    def _listed(self, given: int, bits: int) -> list[str]:
        added = [reason for place, reason in enumerate(self.reasons) if bits >> place & 1]
        return [*filter(None, self.texts[given].split("|")), *added]
