"""Which finding explains which, by subject. One fault must page once."""

from typing import NamedTuple

from lanewatch.detect.checks.base import NodeView
from lanewatch.detect.sharing import carrier
from lanewatch.model.finding import Symptom
from lanewatch.model.readings import DOWN, UP
from lanewatch.model.signals import HEAT
from lanewatch.model.state import GpuState
from lanewatch.units import HOUR

_CLOCKS = ("power_brake", "slowdown")
_TRANSFERS = ("link", DOWN, UP)

# While one of these has a finding, the subject's symptoms become its evidence, and lend it their severity.
EXPLAINED_BY: dict[str, tuple[str, ...]] = {
    "slowdown": ("power_brake",),
    "core_clock": _CLOCKS,
    "memory_clock": _CLOCKS,
    "memory": (*_CLOCKS, "memory_clock", "core_clock"),
    "compute": (*_CLOCKS, "core_clock", "power_limit"),
    "load": (*_CLOCKS, "core_clock", "power_limit", "compute"),
    DOWN: ("power_brake",),
    UP: ("power_brake",),
    "errors": ("link",),
    "reset": ("memory_errors",),
    "memory_wear": ("memory_errors",),
    "fabric_health": ("fabric_down",),
    "latency": _TRANSFERS,
    "host": _TRANSFERS,
    "path": _TRANSFERS,
}
# No probe judges this again. So it outlives what explained it, and does not wait for a verdict to join that.
BURN_SUBJECT = "load"
# These explain as much as they have lost themselves. A further loss is a finding of its own.
SLOWED_BY: dict[str, tuple[str, ...]] = {
    DOWN: ("link",),
    UP: ("link", DOWN),
    "duplex": _TRANSFERS,
    "pageable": _TRANSFERS,
}
# A probe shows these sooner than the driver shows their cause. So whichever of them was raised first keeps
# the page, and what begins on the card at about the same time joins it.
_FIRST_SIGNS = ("memory", "compute")
_JOINING = (*_FIRST_SIGNS, "slowdown", "core_clock", "memory_clock", "power_limit")
_TOGETHER_SECONDS = 2 * HOUR


class Explainer(NamedTuple):
    gpu: GpuState
    subject: str


def explainer(gpu: GpuState, subject: str, symptom: Symptom, node: NodeView) -> Explainer | None:
    """A cause explains only while it holds, and nothing that was raised long before it."""
    own = gpu.tracks[subject]
    for cause in EXPLAINED_BY.get(subject, ()):
        track = gpu.tracks.get(cause)
        if not track or not track.finding or not _holds(cause, gpu):
            continue
        # A cap on the whole node shows for good, and so proves nothing.
        by_design = cause == "power_limit" and track.finding.severity == "info"
        came_first = gpu.fault_about(subject) and own.since < track.since - _TOGETHER_SECONDS
        if not (by_design or came_first):
            return Explainer(gpu, cause)
    began = symptom.well_until
    # A probe tells of heat, so heat that it did not meet is not what slowed it.
    if began is None or (subject == "slowdown" and not _was_probed_hot(gpu)):
        began = own.since
    earliest, latest = began - _TOGETHER_SECONDS, max(began, own.since) + _TOGETHER_SECONDS
    for first in _FIRST_SIGNS if subject in _JOINING and not gpu.fault_about(subject) else ():
        holder = gpu.tracks[first] if gpu.fault_about(first) else None
        if holder and (earliest < holder.since < latest or subject in holder.joined):
            return Explainer(gpu, first)
    other = carrier(symptom.hop, subject, gpu, node)
    return Explainer(other, subject) if other else None


def _holds(cause: str, gpu: GpuState) -> bool:
    """A probe does not tell the clocks, so their fault holds until it clears. It does tell of heat."""
    unseen = cause in ("core_clock", "memory_clock") or (cause == "slowdown" and _was_probed_hot(gpu))
    return gpu.shows(cause) or (unseen and gpu.fault_about(cause) is not None)


def _was_probed_hot(gpu: GpuState) -> bool:
    return gpu.last_probe is not None and HEAT in gpu.last_probe.throttling


def consequences(cause: str) -> list[str]:
    """The subjects that it explains, wholly or in part."""
    return [subject for subject, causes in (*EXPLAINED_BY.items(), *SLOWED_BY.items()) if cause in causes]
