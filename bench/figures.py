"""What a case reports, and how it is printed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

RATE = "items/s"


@dataclass(frozen=True)
class Target:
    value: float
    unit: str  # such as "times Huey"
    goal: float
    at_most: bool = False
    note: str = ""

    @property
    def met(self) -> bool:
        return self.value <= self.goal if self.at_most else self.value >= self.goal

    def __str__(self) -> str:
        goal = f"{'at most' if self.at_most else 'at least'} {number(self.goal)}{self.note}"
        return f"{number(self.value)} {self.unit}; target {goal}: {'met' if self.met else 'MISSED'}"


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    values: Mapping[str, float]
    targets: Sequence[Target] = ()

    def __str__(self) -> str:
        rows = [f"  {name:<28}{number(value):>10} {self.unit}" for name, value in self.values.items()]
        return "\n".join([self.title, *rows, *(f"  => {target}" for target in self.targets)])


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
