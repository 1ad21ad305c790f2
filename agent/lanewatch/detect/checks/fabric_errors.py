"""An NVLink or XGMI link counts errors. The limits are those of NVIDIA's DCGM, but for replays."""

from collections.abc import Iterator
from statistics import fmean

from msgspec import field

from lanewatch.collectors import fabric as collector
from lanewatch.detect import rates
from lanewatch.detect.checks.base import Clean, NodeView, Verdict, Words
from lanewatch.detect.checks.fabric import RESEAT, TRAINING_SECONDS, is_direct, name_links
from lanewatch.detect.checks.passive import (
    CardMemory,
    PassiveCheck,
    is_loaded,
    is_lost,
)
from lanewatch.detect.likes import like_gpus
from lanewatch.detect.policy import Confirmation
from lanewatch.model.finding import Symptom
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import Fabric, FabricCounter, Signals
from lanewatch.model.state import GpuState
from lanewatch.units import HOUR

# For the whole GPU.
_CRC_ERRORS_A_SECOND = 100
# A minute, on each link. DCGM fails a GPU on one replay, but a warning can drain a node. Of any other
# error, one is too many.
_ALLOWED: dict[FabricCounter, float] = {"replays": 60, "correctable_errors": 1}


class Memory(CardMemory):
    latest: Fabric | None = None
    read_at: float = 0.0
    # By link and name, for the errors that are allowed at some rate.
    rated: dict[str, rates.Counter] = field(default_factory=dict)
    # When its links last trained anew.
    restarted_at: float = 0.0
    # When the last errors came and on which links, and their symptom while it waits for the peers' reads.
    troubled_at: float = 0.0
    troubled: tuple[int, ...] = ()
    waiting: Symptom | None = None


class FabricErrorsCheck(PassiveCheck[Memory]):
    subject = "fabric_errors"
    kinds = ("fabric_link_errors",)
    observes = (Signals, ProbeRecord)
    collectors = ("fabric",)
    # A bad link may recover only every few hours.
    rule = Confirmation(raise_after=1, clear_after=2, clear_seconds=6 * HOUR, proof_after=1)
    memory_type = Memory

    def assess(self, observation: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        fabric, now = collector.COLLECTOR.reading(observation.readings), observation.time
        if not fabric or not (memory.latest or fabric.up or fabric.down or fabric.errors):
            return None
        before, seconds, waiting = memory.latest or fabric, now - memory.read_at, memory.waiting
        # A finding with no memory is from another card's time in this slot.
        if _restarted(before, fabric) if memory.latest else self.alarm(gpu):
            memory.restarted_at = now
        memory.latest, memory.read_at, memory.waiting = fabric, now, None
        # A direct link trains again when the GPU at its other end is reset.
        peers = like_gpus(gpu, node) if is_direct(fabric) else []
        restarts = (each.restarted_at for each in (memory, *map(self.memory_of, peers)))
        training = now - max(restarts) < TRAINING_SECONDS or any(map(is_lost, peers))
        found = [
            *_rare_errors(before, fabric),
            *_crc_errors(before, fabric, seconds),
            *_rated_errors(fabric, memory, known=bool(self.alarm(gpu)), excused=training),
        ]
        if training or not found:
            # A probe sends nothing over these links, so it proves a repair only after a reset.
            if min(memory.verified_at, memory.restarted_at) > memory.troubled_at:
                return Clean(proves=True)
            return None if training else waiting or Clean(under_load=is_loaded(gpu, node))
        memory.troubled_at, memory.troubled = now, tuple(dict.fromkeys(link for link, _ in found))
        detail = f"On {name_links(fabric.kind, sorted(memory.troubled))}, the GPU counts {found[0][1]}"
        symptom = Symptom(
            kind=self.kinds[0], severity="warning", detail=detail, under_load=is_loaded(gpu, node)
        )
        if peers and not (waiting or self.alarm(gpu)):
            memory.waiting = symptom
            return None
        return symptom

    def wants_another_look(self, gpu: GpuState, node: NodeView) -> bool:
        memory = self.memory_of(gpu)
        return not self.alarm(gpu) and bool(
            memory.waiting or any(each.rising for each in memory.rated.values())
        )

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        return Words(
            f"{symptom.detail}.",
            "The count rose, and no reset or boot explains that.",
            "The signal is poor: a dirty or loose bridge, connector or cable, or a failing GPU or switch.",
            f"Drain the node, reset all GPUs and run `sudo lanewatch check --thorough`. "
            f"If the errors come back, {RESEAT}.",
        )


def _rises(before: Fabric, fabric: Fabric) -> Iterator[tuple[int, FabricCounter, int]]:
    """By link and name. A link that is down has a finding for that."""
    for link in sorted({*before.errors, *fabric.errors} - {*fabric.down}):
        then, now = before.errors.get(link, {}), fabric.errors.get(link, {})
        yield from ((link, name, now.get(name, 0) - then.get(name, 0)) for name in then | now)


def _restarted(before: Fabric, fabric: Fabric) -> bool:
    was_off = before.unregistered or before.unused or (before.down and not before.up)
    # A peer that stays off explains nothing on the links that are up.
    peer_switched = before.peer_off != fabric.peer_off
    less_energy = 0 < (fabric.energy_joules or 0) < (before.energy_joules or 0)
    return bool(
        was_off or peer_switched or less_energy or any(rise < 0 for _, _, rise in _rises(before, fabric))
    )


# These three give each link that has too many errors, with the words for them.


def _rare_errors(before: Fabric, fabric: Fabric) -> Iterator[tuple[int, str]]:
    for link, name, rise in _rises(before, fabric):
        if rise > 0 and name not in (*_ALLOWED, "crc_errors"):
            yield link, f"{collector.COUNTER_NAMES[name]} ({rise:,} new), where a healthy link has none"


def _crc_errors(before: Fabric, fabric: Fabric, seconds: float) -> Iterator[tuple[int, str]]:
    rises = {link: rise for link, name, rise in _rises(before, fabric) if name == "crc_errors" and rise > 0}
    if (rate := sum(rises.values()) / max(seconds, 1)) >= _CRC_ERRORS_A_SECOND:
        words = f"{rate:,.0f} CRC errors a second, where {_CRC_ERRORS_A_SECOND} are too many for all links"
        yield from ((link, words) for link, rise in rises.items() if rise >= fmean(rises.values()))


def _rated_errors(fabric: Fabric, memory: Memory, *, known: bool, excused: bool) -> Iterator[tuple[int, str]]:
    now = memory.read_at
    for link, totals in fabric.errors.items():
        for name in _ALLOWED.keys() & totals.keys():
            counter = memory.rated.setdefault(f"{link} {name}", rates.Counter(totals[name], now))
            if excess := rates.advance(
                counter, now, totals[name], _ALLOWED[name], known=known, excused=excused
            ):
                yield link, f"up to {excess.describe(collector.COUNTER_NAMES[name])}"
