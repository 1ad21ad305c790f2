"""What else is on record says where a fault is, whichever check saw it. It replaces the check's guess."""

from collections.abc import Iterator

from lanewatch.detect.checks.base import Cause, NodeView, Words
from lanewatch.detect.likes import like_gpus
from lanewatch.detect.software import changes_since, is_same_system
from lanewatch.model.finding import Symptom, gap
from lanewatch.model.readings import DOWN, UP
from lanewatch.model.record import ProbeRecord
from lanewatch.model.state import GpuState
from lanewatch.units import DAY, HOUR, MINUTE

_WEAR = ("memory_errors", "memory_wear")
_DECLINE = ("slowdown", "power_brake", "errors", "link", *_WEAR, "reset")
# A fault that is open may have led to a graver one, which deserves a page of its own.
_FOLLOWS = {
    "presence": _DECLINE,
    "response": _DECLINE,
    "integrity": (*_WEAR, "errors"),
    "results": (*_WEAR, "slowdown"),
    "link": ("errors",),
    "fabric_down": ("fabric_errors",),
    DOWN: ("errors",),
    UP: ("errors",),
}
# What can cause a fault from outside the card.
_SURROUNDINGS = {
    subject: parts
    for parts, subjects in {
        "risers, switches and the CPU's socket": ("link", "errors", "integrity", DOWN, UP, "duplex"),
        "the CPU's socket and its memory": ("pageable", "latency"),
        "power and cooling": ("memory", "compute", "load", "slowdown", "power_brake", "presence", "response"),
        "bridges, the baseboard and its switches": ("fabric_down", "fabric_speed", "fabric_errors"),
    }.items()
    for subject in subjects
}


def conclude(words: Words, subject: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> Cause:
    """Every suspect is named, and the likeliest gives the first step."""
    found: list[Cause] = []
    if symptom.severity != "info":
        found += _earlier_faults(subject, symptom, gpu)[:1]
        found += _changes(words, subject, symptom, gpu, node)
        found += filter(None, [_card_or_place(words, subject, symptom, gpu, node)])
    causes = [*(each.cause for each in found), words.cause, "" if found else words.guess.cause]
    steps = (found[0] if found else words.guess).next_step, words.next_step
    return Cause(" ".join(filter(None, causes)), " ".join(filter(None, steps)))


def recurrence(subject: str, symptom: Symptom, gpu: GpuState) -> str:
    """The count stays with the slot, so it says nothing about a fault that only a card can have."""
    if subject not in _SURROUNDINGS or symptom.severity == "info" or not (relapses := gpu.relapses(subject)):
        return ""
    return f" It has cleared and come back {'once' if relapses == 1 else f'{relapses} times'}."


def _earlier_faults(subject: str, symptom: Symptom, gpu: GpuState) -> list[Cause]:
    return [
        Cause(f"It follows an open {earlier.kind} finding. {earlier.cause}", earlier.next_step)
        for earlier in filter(None, map(gpu.fault_about, _FOLLOWS.get(subject, ())))
        if earlier.hop == symptom.hop or not (earlier.hop and symptom.hop)
    ]


def _changes(words: Words, subject: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> Iterator[Cause]:
    """What explained the first fall does not explain a second."""
    well, sick = gpu.tracks[subject].deepened or (words.well_until, gpu.tracks[subject].since)
    if well is None:
        return
    if changes := changes_since(gpu, well, sick, symptom.quoted or "", symptom.observed or 0):
        if well_ones(subject, symptom, gpu, node) and not _alike(subject, symptom, gpu, node):
            step = "Power-cycle the node. If this GPU stays so, swap it with a neighbour."
            yield Cause("Like GPUs with the same software do far better, so suspect this one.", step)
        step = "Roll that change back on one node, and run `sudo lanewatch check` there."
        yield Cause(f"The fall came when {changes}.", step)
    # A boot finds its GPUs one after another.
    added = [other.address for other in node.gpus.values() if well < other.first_seen < sick + HOUR]
    if added and subject in _SURROUNDINGS:
        cause = f"The fall came when {added[0]} was added, which may take its lanes or its power."
        yield Cause(cause, f"If the board's manual says so, run {gpu.accept_command}.")


def _card_or_place(
    words: Words, subject: str, symptom: Symptom, gpu: GpuState, node: NodeView
) -> Cause | None:
    if not (parts := _SURROUNDINGS.get(subject)):
        return None
    if alike := _alike(subject, symptom, gpu, node):
        return Cause(
            f"The same shows on {', '.join(alike)}, so it is hardly one card.",
            f"Look at what these GPUs share: {parts}, the BIOS and the driver.",
        )
    since = gpu.tracks[subject].since
    for former in gpu.former_cards[-1:]:
        # A slot's own finding stays open when the card is changed.
        if _shows_the_same(former, subject, symptom) or (
            former.last_probe and former.last_probe.time >= since
        ):
            return Cause(
                "The card before it had the same fault here, so it is this slot or what feeds it.",
                f"Another card will not help: check {parts}, or use another slot.",
            )
    # A card that has done well here since is not at fault for having been moved.
    if not (moved := gpu.moved) or moved.time <= (words.well_until or since - DAY):
        return None
    if subject in moved.faults:
        cause = f"This card had the same fault at {moved.former_address}, so the fault has moved with it."
        return Cause(cause, "Replace the card.")
    cause = f"This card had no such finding at {moved.former_address}, so suspect this slot."
    return Cause(cause, f"Check {parts}, or use another slot.")


def _alike(subject: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> list[str]:
    """The like GPUs that have the same fault, and have had it as long."""

    def was_well_while_sick(first: GpuState, second: GpuState) -> bool:
        baseline = first.baselines.get(symptom.variant or "") if symptom.detail == "past" else None
        return baseline is not None and (baseline.held_at or 0) > second.tracks[subject].since + HOUR

    others = (other for other in like_gpus(gpu, node) if _shows_the_same(other, subject, symptom))
    return [o.address for o in others if not (was_well_while_sick(gpu, o) or was_well_while_sick(o, gpu))]


def well_ones(subject: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> list[ProbeRecord]:
    """The probes of like GPUs, under the same software and since this began, that have lost far less."""
    # The GPUs take turns, so the probes of the same round count too.
    own, since = gpu.last_probe, gpu.tracks[subject].since - MINUTE
    least = (symptom.observed or 0) / (1 - symptom.loss / 2)
    return [
        theirs
        for other in like_gpus(gpu, node)
        if own and (theirs := other.last_probe) and is_same_system(theirs, own) and theirs.time >= since
        if (theirs.readings.get(symptom.quoted, 0) > least if symptom.quoted else subject not in other.tracks)
    ]


def _shows_the_same(other: GpuState, subject: str, symptom: Symptom) -> bool:
    """A link that both hang on is one fault, and its finding names them already."""
    if not (theirs := other.symptom_of(subject)) or (symptom.hop and theirs.hop == symptom.hop):
        return False
    return gap(theirs.loss, symptom.loss) < 1 / 3
