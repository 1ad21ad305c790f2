"""A PCIe link counts errors, or retrains, faster than a healthy one does.

The kernel's counters come with every read of the bus, and the GPU's own from the passive worker.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from lanewatch.collectors import aer, pcie
from lanewatch.detect import rates
from lanewatch.detect.checks.base import EVERY_CLASS, Clean, NodeView, Verdict, Words
from lanewatch.detect.checks.passive import CardMemory, PassiveCheck, is_loaded
from lanewatch.detect.policy import Confirmation
from lanewatch.model.finding import Symptom
from lanewatch.model.pcie import GpuPath, Hop, Link
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import Signals
from lanewatch.model.state import GpuState
from lanewatch.units import MINUTE

# What PCIe allows. At x16 it makes 8, 16 and 31 errors a minute for Gen3, 4 and 5.
_BIT_ERROR_RATIO = 1e-12
# Beyond this speed the link is built to retry all the time.
_LAST_JUDGED_SPEED_GTS = 32
# A minute, for what that ratio does not cover. A healthy link has no uncorrectable errors.
_ALLOWED = {"recoveries": 10, "nonfatal": 1 / 60}
_KERNEL_COUNTERS = {
    "correctable": "correctable errors",
    "nonfatal": "uncorrectable errors",
    "replays": "replays",
    "fatal": "fatal errors",
}
_GPU_COUNTERS = {
    "replays": "replays of data sent to the host",
    "naks_received": "rejections (NAKs) of data sent to the host",
    "naks_sent": "rejections (NAKs) of data from the host",
    "bad_tlps": "damaged packets from the host",
    "bad_dllps": "damaged control packets from the host",
    "receiver_errors": "receiver errors in data from the host",
    "recoveries": "retrainings",
}
_UNKNOWN_HOP = Hop(link=Link())


def allowed_per_minute(link: Link) -> float:
    """At its best: a link that idles now may have been at full speed while the errors came."""
    speed, width = (
        link.max_speed_gts or link.speed_gts or _LAST_JUDGED_SPEED_GTS,
        link.max_width or link.width or 16,
    )
    if speed > _LAST_JUDGED_SPEED_GTS:
        return math.inf
    return math.ceil(speed * 1e9 * width * MINUTE * _BIT_ERROR_RATIO)


class Memory(CardMemory):
    # The kernel's by device and name, and the GPU's own by name.
    counters: dict[str, rates.Counter] = field(default_factory=dict)
    # Whether the GPU was under load when its own were last read.
    loaded: bool = False
    # The collector that showed the fault. The other's quiet counters must not clear it.
    witness: str | None = None
    # The operator knows that a counter is full. That ends with the reset that empties it.
    accepted: bool = False


class _Read(NamedTuple):
    collector: str
    key: str
    name: str
    total: int
    device: str
    what: str
    link: Link
    # Changing speed causes errors, and an idle link does it all the time.
    excused: bool

    def symptom(self, detail: str, excess: rates.Excess | None = None) -> Symptom:
        return Symptom(
            kind="link_errors",
            severity="warning" if excess else "critical",
            observed=excess.per_minute if excess else None,
            expected=math.floor(excess.allowed) if excess else None,
            hop=self.link.name,
            detail=f"{self.device} {detail}",
            variant=self.name,
        )


def _kernel_reads(signals: Signals, path: GpuPath | None) -> Iterator[_Read]:
    hops = {end.device: hop for hop in (path.hops if path else ()) for end in hop.errors}
    for end in (aer.COLLECTOR.reading(signals.readings) or aer.PathErrors(())).ends:
        link = hops.get(end.device, _UNKNOWN_HOP).link
        for name, what in _KERNEL_COUNTERS.items():
            if (total := getattr(end, name)) is not None:
                yield _Read(
                    "aer", f"{end.device} {name}", name, total, end.device, what, link, signals.retrained
                )


def _gpu_reads(signals: Signals, path: GpuPath | None, memory: Memory, gpu: GpuState) -> Iterator[_Read]:
    if not (now := pcie.COLLECTOR.reading(signals.readings)):
        return
    probed = Hop(link=gpu.loaded_links[-1]) if gpu.loaded_links else _UNKNOWN_HOP
    hop = next((hop for hop in reversed(path.hops if path else ()) if not hop.ignored), probed)
    kept_awake, memory.loaded = memory.loaded and now.loaded, now.loaded
    known = memory.counters.get("recoveries")
    recovered = known is not None and (
        now.totals.get("recoveries") != known.total or known.total == rates.FULL
    )
    # Minutes pass between these reads, so only the GPU's own count shows every change of speed.
    may_have_idled = signals.retrained or (recovered and not kept_awake and not signals.full_speed)
    # A link retrains each time that it wakes from ASPM's L1.
    naps = any(end.settings and "L1" in (end.settings.aspm or "") for end in hop.ends)
    for name, what in _GPU_COUNTERS.items():
        if name in now.totals:
            excused = may_have_idled or (name == "recoveries" and (naps or not kept_awake))
            yield _Read("pcie", name, name, now.totals[name], signals.gpu, what, hop.link, excused)


class LinkErrorsCheck(PassiveCheck[Memory]):
    subject = "errors"
    kinds = ("link_errors",)
    observes = (Signals, ProbeRecord)
    classes = EVERY_CLASS
    collectors = ("aer", "pcie")
    rule = Confirmation(raise_after=1, clear_after=2, clear_seconds=30 * MINUTE, proof_after=1)
    memory_type = Memory
    remembers_card = False

    def assess(self, observation: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        path, now, was_loaded = node.paths.get(gpu.address), observation.time, memory.loaded
        reads = [*_kernel_reads(observation, path), *_gpu_reads(observation, path, memory, gpu)]
        alarmed = self.alarm(gpu) is not None
        if found := [(symptom, read) for read in reads if (symptom := _take_in(read, now, memory, alarmed))]:
            symptom, read = max(
                found, key=lambda pair: (pair[0].severity == "critical", pair[0].observed or 0)
            )
            symptom.under_load = was_loaded or is_loaded(gpu, node)
            memory.witness, memory.verified_at = read.collector, 0.0
            return symptom
        if self.subject in gpu.tracks and memory.witness not in (None, *observation.readings):
            return None
        # An idle link fills its count of retrainings in good health.
        harmless = None if alarmed and gpu.tracks[self.subject].variant == "recoveries" else "recoveries"
        own = (read for read in reads if read.collector == "pcie" and read.name != harmless)
        if full := next((read for read in own if read.total == rates.FULL), None):
            memory.witness = full.collector
            symptom = full.symptom(f"has counted {full.total:,} {full.what}, and can count no more")
            return None if alarmed or memory.accepted else replace(symptom, severity="info", variant="full")
        if "pcie" in observation.readings:
            memory.accepted = False
        # Counters that stayed quiet through much traffic prove a repair.
        proves = 0 < memory.verified_at <= now
        if proves:
            memory.verified_at = 0.0
        return Clean(under_load=is_loaded(gpu, node), proves=proves)

    def accept(self, memory: Memory, gpu: GpuState) -> None:
        memory.accepted = True

    def wants_another_look(self, gpu: GpuState, node: NodeView) -> bool:
        return not self.alarm(gpu) and any(
            counter.rising for counter in self.memory_of(gpu).counters.values()
        )

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        summary = f"On the PCIe link{f' {symptom.hop}' if symptom.hop else ''}, {symptom.detail}."
        if symptom.variant == "full":
            return Words(
                summary,
                "The driver's counter has 16 bits, and stands at its highest figure.",
                "The link has had many errors, and lanewatch cannot tell whether it still does.",
                "Reset the GPU when it is free, which empties the counter.",
            )
        evidence = {
            "fatal": "The kernel's AER count of fatal errors rose.",
            "recoveries": "The count rose while a job kept the link at one speed.",
        }.get(symptom.variant or "", "The counter rose while the link kept its speed.")
        return Words(
            summary,
            evidence,
            "The signal is poor: a badly seated card, or a failing riser, cable or retimer.",
            "Look for AER lines in the kernel log, then drain the node and reseat both ends of this link.",
        )


def _take_in(read: _Read, now: float, memory: Memory, alarmed: bool) -> Symptom | None:
    counter = memory.counters.setdefault(read.key, rates.Counter(read.total, now))
    if read.name == "fatal":
        rose, counter.total = read.total > counter.total, read.total
        return read.symptom("reported a fatal error") if rose else None
    allowed = _ALLOWED.get(read.name) or allowed_per_minute(read.link)
    excess = rates.advance(counter, now, read.total, allowed, known=alarmed, excused=read.excused)
    return excess and read.symptom(f"counts {excess.describe(read.what)}", excess)
