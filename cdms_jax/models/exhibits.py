"""What a model can tell the report about itself. These are plain values, and the report draws them."""

from typing import Any, NamedTuple, TypeAlias


class Listing(NamedTuple):
    caption: str
    columns: dict[str, Any]  # each column's values, under its heading


Exhibit: TypeAlias = str | Listing
