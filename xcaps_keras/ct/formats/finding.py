"""An explained nodule, as the writers need it."""

from dataclasses import dataclass
from typing import Any

from xcaps_keras.ct.body import Body

CENTRE_COLUMNS = ["centreX", "centreY", "centreZ"]


@dataclass(frozen=True, eq=False)
class Finding:
    label: int  # its value in the mask
    name: str
    content: dict[str, Any]  # what its `explanation.json` holds
    body: Body | None

    @property
    def is_own_outline(self) -> bool:
        return self.content["outline"] == "user"

    @property
    def is_doubtful(self) -> bool:
        return not self.content["nodule_found"]

    @property
    def title(self) -> str:
        number = f"Nodule {self.label}"
        return number if self.name in (str(self.label), number) else f"{number} ({self.name})"
