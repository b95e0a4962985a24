"""What the study can be asked for."""

from dataclasses import dataclass, field

from cdms_jax.errors import require
from cdms_jax.evaluation.splits import Split
from cdms_jax.settings import require_choice, require_positive

ANALYSES = ("data", "analytic", "linear", "importance", "networks", "symbolic", "default", "clocks")
PAPERS_EPOCHS = 500


@dataclass(frozen=True)
class StudySettings:
    analyses: tuple[str, ...] = ANALYSES
    seeds: int = 50
    full: bool = False  # True gives the heavy networks as many seeds and epochs as the rest
    epochs: int = PAPERS_EPOCHS
    align_clocks: bool = False  # True aligns for every analysis, so that the figures are no longer the paper's
    target: str | None = None  # which coordinate, in a table with several
    split: Split = field(default_factory=Split)
    sinh: tuple[str, ...] = ("PCr20", "PCr30-PAr30")  # each a column, or one less another
    few_inputs: tuple[str, ...] = ("PCstart", "PArise", "PFstart")  # for a small network and symbolic regression

    def __post_init__(self) -> None:
        require_positive(self, "", "seeds", "epochs")
        require(self.analyses, "analyses is empty.")
        for name in self.analyses:
            require_choice(name, "analyses", ANALYSES)
        require(
            self.split.kind == "held_out",
            "The study holds out split.positions_mm. Its last parts also leave each position out in turn.",
        )
