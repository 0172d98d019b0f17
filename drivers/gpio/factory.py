"""A gpiozero pin factory on one of our back ends. Its pins start no thread."""

from __future__ import annotations

from gpiozero.pins.pi import PiFactory, PiPin

from hil.drivers.gpio.chip import Chip, Line, Pull

# Any board with the 40-pin header will do: gpiozero wants it only for the pins' names.
_PI_4 = 0xC03114


class _Pin(PiPin):  # type: ignore[misc]
    """Unlike gpiozero's own, it never floats: not on the way to being an output, nor on closing."""

    _line: Line | None = None
    _mode = "input"
    _bias: Pull = "floating"

    def output_with_state(self, state: bool) -> None:
        if self._line is None:
            self._line, self._mode = self.factory.chip.output(self._number, bool(state)), "output"
        self._line.set(state)

    def close(self) -> None:
        line, self._line = self._line, None
        if line is not None:
            line.close()

    def _get_function(self) -> str:
        return self._mode

    def _set_function(self, value: str) -> None:
        self._mode = value

    def _get_pull(self) -> str:
        return self._bias

    def _set_pull(self, value: Pull) -> None:
        self.close()
        self._line, self._bias = self.factory.chip.input(self._number, value), value

    def _get_state(self) -> bool:
        assert self._line is not None
        return self._line.get()

    def _set_state(self, value: bool) -> None:
        assert self._line is not None
        self._line.set(value)


class HeaderFactory(PiFactory):  # type: ignore[misc]
    chip: Chip

    def __init__(self) -> None:
        super().__init__()
        self.pin_class = _Pin
        # Read now: it takes milliseconds, and `open` runs in a tick.
        self._get_board_info()

    def _get_revision(self) -> int:
        return _PI_4
