"""Where the text of a PDF's page stands. Lengths are in points, and heights run upward."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Box(NamedTuple):
    left: float
    bottom: float
    right: float
    top: float

    @property
    def height(self) -> float:
        return self.top - self.bottom

    @property
    def middle(self) -> tuple[float, float]:
        return (self.left + self.right) / 2, (self.bottom + self.top) / 2

    def overlap(self, other: Box) -> float:
        """Return how much of their width two boxes share. It is negative for a gap between them."""
        return min(self.right, other.right) - max(self.left, other.left)

    def joined(self, other: Box) -> Box:
        return Box(min(self.left, other.left), self.bottom, max(self.right, other.right), self.top)

    def is_level_with(self, other: Box) -> bool:
        return abs(self.bottom - other.bottom) < 0.2 * self.height

    def is_like(self, other: Box) -> bool:
        return self.is_level_with(other) and abs(self.height - other.height) < 0.15 * self.height

    def is_beside(self, other: Box) -> bool:
        return self.bottom <= other.top and other.bottom <= self.top

    def is_twin_below(self, other: Box) -> bool:
        """Return whether this is centred under `other`, in the same size."""
        across, size = self.middle[0] - other.middle[0], self.height - other.height
        return max(abs(across), abs(size)) < 0.1 * self.height and self.top < other.top

    def runs_into(self, other: Box) -> bool:
        """Return whether the letter `other` follows this one with no gap."""
        is_close = abs(other.left - self.right) < 0.12 * max(self.height, other.height)
        return is_close and self.bottom < other.middle[1] < self.top

    def crosses(self, letter: Box) -> bool:
        return 0.3 * letter.height < self.middle[1] - letter.bottom < 0.65 * letter.height

    def strikes(self, letter: Box) -> bool:
        return self.left < letter.middle[0] < self.right and self.crosses(letter)

    def ends_with(self, text: Box) -> bool:
        return max(abs(self.left - text.left), abs(self.right - text.right)) < 0.4 * text.height

    def holds(self, other: Box) -> bool:
        return self.overlap(other) > 0 and self.bottom <= other.bottom <= self.top

    def lines_up(self, other: Box) -> bool:
        """Return whether two boxes share their left edge, their right edge or their middle."""
        left, right = self.left - other.left, self.right - other.right
        return min(abs(left), abs(right), abs(left + right)) < 0.3 * self.height

    def lies_on(self, other: Box) -> bool:
        return other.bottom < self.middle[1] < other.top and self.overlap(other) > 1

    def covers(self, letter: Box) -> bool:
        across, down = (
            self.overlap(letter),
            min(self.top, letter.top) - max(self.bottom, letter.bottom),
        )
        return across > 0.7 * (letter.right - letter.left) and down > 0.7 * letter.height


@dataclass(slots=True)
class Cell:
    text: str
    box: Box
    raised: Box | None = None  # This is the last word's box, if it stands above the line.


Line: TypeAlias = list[Cell]


def is_figures(cells: Iterable[Cell]) -> bool:
    text = "".join(cell.text for cell in cells)
    return sum(map(str.isalpha, text)) <= 3 and any(map(str.isdecimal, text))
