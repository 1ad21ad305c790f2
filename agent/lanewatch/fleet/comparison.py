"""`compare`: did a change cost speed?"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct

from lanewatch.fleet.change import (
    NOISE,
    GpuChange,
    ReadingChange,
    Verdict,
    estimate,
    gpu_changes,
    is_usable,
    lone_losses,
)
from lanewatch.fleet.nodes import SOFTWARE_NAMES, Node, name_order
from lanewatch.fleet.pairing import LeftOut, Pair, pair_gpus
from lanewatch.fleet.shortfall import LOAD_MARGIN
from lanewatch.fleet.words import count_of
from lanewatch.model.answer import Answer
from lanewatch.model.finding import SEVERITY_RANK
from lanewatch.model.record import COMPUTE_READINGS, DIRECTIONS, MEMORY_READINGS, SMALL, describe_reading

# The other readings can show a loss, but are too noisy to be asked to rule one out.
_MUST_HOLD = (*DIRECTIONS, *MEMORY_READINGS, *COMPUTE_READINGS)
# They still stand in the way of "no loss" when they seem to have fallen this far.
_SUSPICIOUS_FALL = 0.3
_ANSWERS = {"no_loss": Answer.WELL, "loss": Answer.SICK, "cannot_tell": Answer.CANNOT_TELL}


class GpuLoss(Struct, omit_defaults=True):
    node: str
    gpu: str
    reading: str
    before: float
    after: float
    change: float
    # The figures are those of a full load, and not of a probe's short launches.
    under_load: bool = False

    @property
    def what(self) -> str:
        return "speed under a full load" if self.under_load else describe_reading(self.reading)


class NewFinding(Struct, kw_only=True):
    node: str
    gpu: str
    # Such as "GPU 0000:19:00.0", or a card's name.
    about: str
    kind: str
    severity: str
    summary: str


class Difference(Struct, frozen=True, kw_only=True):
    # "driver", "kernel", "vbios", "bios" or "link".
    part: str
    before: str
    after: str
    gpus: int


class Comparison(Struct, kw_only=True):
    verdict: Verdict
    summary: str
    gpus: int
    nodes: int
    differences: list[Difference]
    # The nodes whose driver, kernel, VBIOS and BIOS are the same on both sides.
    same_software: list[str]
    readings: list[ReadingChange]
    # Each GPU that lost by itself, with its worst reading.
    gpu_losses: list[GpuLoss]
    new_findings: list[NewFinding]
    left_out: list[LeftOut]
    stray_lines: list[str]
    simulated: bool

    @property
    def answer(self) -> Answer:
        return _ANSWERS[self.verdict]


def compare(
    before: list[Node], after: list[Node], *, in_order: bool = True, stray_lines: Sequence[str] = ()
) -> Comparison:
    """Without `in_order`, the side after may be the earlier one, as with a version that was rolled back."""
    pairs, left_out = pair_gpus(before, after, in_order)
    changes = {reading: found for reading in NOISE if (found := gpu_changes(pairs, reading))}
    readings = [estimate(reading, found) for reading, found in changes.items()]
    faded = list(_faded(pairs))
    gpu_losses, new_findings = _gpu_losses(changes, faded), _new_findings(before, after, pairs)
    # A loss needs no caveat.
    lost = {(each.node, each.gpu) for each in gpu_losses}
    left_out += (each for each in _doubts(after, pairs, changes, faded) if (each.node, each.gpu) not in lost)
    blocked = bool(new_findings or stray_lines) or any(each.blocks_verdict for each in left_out)
    verdict, summary = _verdict(readings, gpu_losses, len(pairs), blocked)
    nodes = {pair.node for pair in pairs}
    updated = {pair.node for pair in pairs if pair.before.software != pair.after.software}
    return Comparison(
        verdict=verdict,
        summary=summary,
        gpus=len(pairs),
        nodes=len(nodes),
        differences=_differences(pairs),
        same_software=sorted(nodes - updated, key=name_order),
        stray_lines=list(stray_lines),
        readings=readings,
        gpu_losses=gpu_losses,
        new_findings=new_findings,
        left_out=left_out,
        simulated=any(node.simulated for node in (*before, *after)),
    )


def _faded(pairs: list[Pair]) -> Iterator[GpuLoss]:
    """The GPUs that bear a full load worse than "no loss" allows."""
    for node, earlier, later in pairs:
        old, new = earlier.load, later.load
        if not (old and new and old.reading == new.reading and (noise := NOISE.get(old.reading))):
            continue
        if new.rate < (1 - noise.tolerance) * old.rate:
            change = new.rate / old.rate - 1
            yield GpuLoss(node, later.address, old.reading, old.rate, new.rate, change, under_load=True)


def _gpu_losses(changes: dict[str, list[GpuChange]], faded: list[GpuLoss]) -> list[GpuLoss]:
    losses = [
        GpuLoss(each.node, each.gpu, reading, each.before, each.after, math.expm1(each.change))
        for reading, found in changes.items()
        for each in lone_losses(reading, found)
    ]
    losses += (each for each in faded if -each.change > LOAD_MARGIN)
    worst: dict[tuple[str, str], GpuLoss] = {}
    for loss in sorted(losses, key=lambda each: each.change):
        worst.setdefault((loss.node, loss.gpu), loss)
    return list(worst.values())


def _doubts(
    after: list[Node], pairs: list[Pair], changes: dict[str, list[GpuChange]], faded: list[GpuLoss]
) -> Iterator[LeftOut]:
    """What the estimates pass over, and so must not vouch for."""
    for loss in faded:
        why = f"lost some {loss.what}, which a warmer room or a longer load can explain"
        yield LeftOut(node=loss.node, gpu=loss.gpu, why=why)
    for node in after:
        unexplained = Answer.of(node.health) == Answer.CANNOT_TELL and not any(gpu.doubt for gpu in node.gpus)
        if node.doubt or unexplained:
            why = node.doubt or f"it calls itself {node.health}"
            yield LeftOut(node=node.name, why=f"is in doubt after the change: {why}")
    for name, earlier, later in pairs:
        had, has = (
            {r for r in _MUST_HOLD if any(is_usable(p, r) for p in g.probes)} for g in (earlier, later)
        )
        if later.doubt:
            yield LeftOut(node=name, gpu=later.address, why=f"is in doubt after the change: {later.doubt}")
        elif not had & has:
            yield LeftOut(node=name, gpu=later.address, why="was not measured free of jobs on both sides")
        elif lacking := [reading for reading in _MUST_HOLD if reading in had - has]:
            why = f"in part: its {describe_reading(lacking[0])} has not been measured again, free of jobs"
            yield LeftOut(node=name, gpu=later.address, why=why)
    for reading in DIRECTIONS:
        small = {(c.node, c.gpu): c.after / c.before for c in changes.get(SMALL[reading], ())}
        for each in changes.get(reading, ()):
            # A fault in the link slows both sizes.
            left = max(each.after / each.before, small.get((each.node, each.gpu), 0))
            if not each.settled and (
                left < 1 - _SUSPICIOUS_FALL or each.after < each.host_leaves * each.before
            ):
                why = f"lost much {describe_reading(reading)}, in a way that a busy host can explain"
                yield LeftOut(node=each.node, gpu=each.gpu, why=why)


def _verdict(
    readings: list[ReadingChange], gpu_losses: list[GpuLoss], gpus: int, blocked: bool
) -> tuple[Verdict, str]:
    if losses := [each for each in readings if each.verdict == "loss"]:
        worst = min(losses, key=lambda each: (each.reading not in _MUST_HOLD, each.high))
        return "loss", f"Loss: {describe_reading(worst.reading)} fell by {-worst.change:.1%}."
    if gpu_losses:
        first = gpu_losses[0]
        return "loss", (
            f"Loss on {len(gpu_losses):,} of {count_of(gpus, 'GPU')}: "
            f"{first.what} fell by up to {-first.change:.1%}."
        )
    needed = [each for each in readings if each.reading in _MUST_HOLD]
    if not needed:
        return _cannot_tell("no GPU has probes of its own, free of jobs, both before and after.")
    if blocked:
        return _cannot_tell("no loss shows, but not every GPU is known to have come through in order.")
    unsure = [
        e for e in readings if e.verdict == "cannot_tell" and (e in needed or -e.change > _SUSPICIOUS_FALL)
    ]
    if unsure:
        worst = min(unsure, key=lambda each: each.low)
        return _cannot_tell(
            f"{describe_reading(worst.reading)} may have fallen by up to {-worst.low:.1%}. "
            "Measure more nodes, with `lanewatch check --thorough`, while their hosts are idle."
        )
    most = max(0, *(-each.low for each in needed))
    return "no_loss", f"No loss: the data rule out a fall of more than {most:.1%}."


def _cannot_tell(why: str) -> tuple[Verdict, str]:
    return "cannot_tell", f"Cannot tell: {why}"


def _new_findings(before: list[Node], after: list[Node], pairs: list[Pair]) -> list[NewFinding]:
    old = {
        (node.name, f.gpu, f.kind, f.reading, severity)
        for node in before
        for f in node.findings
        for severity, rank in SEVERITY_RANK.items()
        if rank <= SEVERITY_RANK[f.severity]
    }
    compared = {pair.node for pair in pairs} | {node.name for node in before}
    return [
        NewFinding(
            node=node.name, gpu=f.gpu, about=f.about, kind=f.kind, severity=f.severity, summary=f.summary
        )
        for node in after
        for f in node.findings
        if node.name in compared
        and f.is_fault
        and (node.name, f.gpu, f.kind, f.reading, f.severity) not in old
    ]


def _differences(pairs: list[Pair]) -> list[Difference]:
    counts: Counter[tuple[str, str, str]] = Counter()
    for _, before, after in pairs:
        sides = {part: (before.software.get(part), after.software.get(part)) for part in SOFTWARE_NAMES}
        sides["link"] = (before.link_name, after.link_name)
        counts.update((part, old, new) for part, (old, new) in sides.items() if old and new and old != new)
    return [
        Difference(part=part, before=old, after=new, gpus=gpus)
        for (part, old, new), gpus in counts.most_common()
    ]
