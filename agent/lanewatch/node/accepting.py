"""`accept`: goes through the engine to the state file, which a running daemon reads before its next step."""

import os
import time
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from lanewatch.config.schema import Config
from lanewatch.detect.baselines import progress
from lanewatch.detect.levels import present
from lanewatch.errors import UserError, require_known
from lanewatch.model.observations import Acceptance
from lanewatch.model.state import GpuState
from lanewatch.node.node import Node
from lanewatch.units import parse_address, printable

_ONLY_COMMON = (
    "without --gpu only warnings and criticals about speed are taken, and only a loss that like GPUs share"
)


class Accepted(Struct, kw_only=True):
    address: str
    # The kinds of finding that it closed, and those that are still open.
    closed: list[str]
    left: list[str] = []
    forgotten: bool = False
    figures: dict[str, float] = {}
    learning: bool = False
    # Why something was left as it is.
    refused: str | None = None


def accept_gpus(config: Config, sysfs_root: Path, wanted: list[str], relearn: bool) -> list[Accepted]:
    """With no GPU named, only findings about speed are taken."""
    node = Node(config, sysfs_root, cpu=True, interruption=lambda: None)
    node.state.read()
    on_bus = node.inventory.refresh(config, node.state.devices) | node.inventory.devices
    with node.state.edit() as gpus:
        _check_writable(node)
        known = gpus | node.state.devices
        wanted = [_address_of(name, known) for name in wanted]
        if not known:
            raise UserError(f"{node.state.path} knows no GPU; run `lanewatch check` first")
        names = [next(iter(state.names), address) for address, state in known.items()]
        require_known((printable(name) for name in wanted if name not in known), names, "device")
        chosen = set(wanted) or {address for address, gpu in gpus.items() if gpu.findings or relearn}
    results = []
    for address in sorted(chosen):
        named, there = address in wanted, address in on_bus
        order = Acceptance(time=time.time(), gpu=address, named=named, relearn=relearn, on_bus=there)
        results.append(_accept_one(node, order))
        _check_writable(node)
    return results


def _address_of(name: str, known: dict[str, GpuState]) -> str:
    with suppress(ValueError):
        return parse_address(name)
    # A driver may have given the name of a device that is gone to another, and it is the first that is meant.
    named = sorted(
        (state for state in known.values() if name in state.names), key=lambda state: not state.tracks
    )
    return named[0].address if named else name


def _accept_one(node: Node, order: Acceptance) -> Accepted:
    closed = [change.finding.kind for change in node.observe(order).changes]
    if (gpu := (node.state.gpus | node.state.devices).get(order.gpu)) is None:
        return Accepted(address=order.gpu, closed=closed, forgotten=True)
    left = [finding.kind for finding in gpu.findings]
    how = f"`lanewatch accept --gpu {order.gpu}` accepts that too"
    return Accepted(
        address=order.gpu,
        closed=closed,
        left=left,
        figures=present(gpu) | gpu.accepted if closed or order.named else {},
        learning=progress(gpu) < 1,
        refused=f"{_ONLY_COMMON}; {how}" if left else None,
    )


def _check_writable(node: Node) -> None:
    if node.state.blocked:
        advice = " Only root and the service's group can accept." if os.geteuid() else ""
        raise UserError(f"{node.state.blocked}.{advice}")
