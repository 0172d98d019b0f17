"""Switching between controllers while the motor runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hil.blocks.base import Latch, not_negative, tunable, whole
from hil.errors import InputError, suggest


class Selector(Latch):
    """Passes on the input that the parameter `choice` names, and changes over without a jump.

    `choices` is the number of inputs, or a name for each. At a change-over the output keeps
    its value, and the difference from the new input fades out over `blend` seconds.
    """

    def __init__(
        self,
        clock: Any,
        choices: int | Sequence[str] = 2,
        choice: int | str = 0,
        blend: float = 0.2,
        **blockargs: Any,
    ) -> None:
        if isinstance(choices, Sequence) and not isinstance(choices, str):
            labels, count = tuple(map(str, choices)), len(choices)
        else:
            labels, count = (), choices  # type: ignore[assignment]
        if len(set(labels)) != len(labels):
            raise InputError(f"choices must differ from each other: {', '.join(labels)}")
        count = whole("the number of choices", count, 1, 64)
        # Output, input in use (none yet), difference at the change-over, share of it left.
        super().__init__(clock, [0.0, -1.0, 0.0, 0.0], 0.0, nin=count, **blockargs)
        self.choices = labels
        tunable(self, "choice", choice, lambda name, v: _checked_choice(v, labels, count))
        tunable(self, "blend", blend, not_negative)

    @property
    def port(self) -> int:
        """The input that is chosen."""
        return self.choices.index(self.choice) if self.choices else int(self.choice)

    @property
    def fade(self) -> float:
        """The share of the difference that goes in each period."""
        return float(self.T / self.blend) if self.blend else 1.0

    def sample(self, u: list[Any], x: Any) -> list[float]:
        last, port, difference, share, _ = x
        share = max(0.0, share - self.fade)
        if port not in (self.port, -1) and self.blend:
            difference, share = last - u[self.port], 1.0
        return [u[self.port] + difference * share, self.port, difference, share]


def _checked_choice(value: Any, labels: tuple[str, ...], count: int) -> int | str:
    if isinstance(value, str) and labels:
        if value not in labels:
            raise InputError(f'there is no choice "{value}". {suggest(value, labels, "Choices")}')
        return value
    port = whole("choice", value, 0, count - 1)
    return labels[port] if labels else port
