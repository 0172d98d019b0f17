"""A CAN frame as a plain tuple, and how long it holds the bus."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

Frame = tuple[int, bytes]
"""The identifier with the flags below, and the data."""

ID_MASK = (1 << 29) - 1
EXTENDED = 1 << 29
REMOTE = 1 << 30
FD = 1 << 31
BITRATE_SWITCH = 1 << 32

FD_LENGTHS = (0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 20, 24, 32, 48, 64)


def duration_s(frame: Frame, bitrate: float, data_bitrate: float) -> float:
    """With as many stuff bits as a frame of this length can have."""
    ident, data = frame
    payload = 0 if ident & REMOTE else 8 * len(data)
    longer = 20 if ident & EXTENDED else 0
    if not ident & FD:
        stuffed = 34 + longer + payload
        return (stuffed + (stuffed - 1) // 4 + 13) / bitrate
    arbitration = (17 + longer) * 1.25 + 12
    data_phase = (5 + payload) * 1.25 + (33 if len(data) > 16 else 28)
    return arbitration / bitrate + data_phase / (
        data_bitrate if ident & BITRATE_SWITCH else bitrate
    )


def name_nodes(lengths: Mapping[int, int]) -> list[str]:
    """Who seems to be on a bus, from the identifiers heard and the lengths of their frames."""
    canopen = [i - 0x700 for i, length in lengths.items() if 0x700 < i < 0x780 and length == 1]
    taken = {base + node for node in canopen for base in range(0x80, 0x780, 0x80)}
    odrive = [
        i >> 5
        for i, length in lengths.items()
        if i < 0x800 and i & 0x1F == 1 and length == 8 and i not in taken
    ]
    vesc = [i & 0xFF for i in lengths if i & ~0xFF == EXTENDED | 0x900]
    others = [
        i
        for i in lengths
        if i not in taken and i >> 5 not in odrive and not (vesc and i >> 16 == EXTENDED >> 16)
    ]
    makes = {"ODrive": odrive, "VESC": vesc, "CANopen": canopen}
    names = [f"{make} node {node}" for make, nodes in makes.items() for node in sorted(nodes)]
    return names + ([f"frames with id {name_ids(others)}"] if others else [])


def name_ids(idents: Iterable[int]) -> str:
    found = sorted(ident & ID_MASK for ident in idents)
    return ", ".join(f"0x{ident:X}" for ident in found[:8]) + (", ..." if found[8:] else "")


def unwrap_32(count: int, near: int) -> int:
    """The number nearest to `near` that a 32-bit counter shows as `count`."""
    return near + (count - near + (1 << 31)) % (1 << 32) - (1 << 31)
