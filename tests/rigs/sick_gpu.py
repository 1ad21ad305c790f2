"""A simulated GPU between and under jobs, whose faults show in its probes and its passive signals alike."""

import random
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from lanewatch.model.observations import LinksUnderLoad
from lanewatch.model.record import COMPUTE_READINGS, MEMORY_READINGS
from tests.rigs.history import DOWN, DOWN_BOTH, GPU, UP, UP_BOTH, History, link, probe
from tests.rigs.signals import signals

SIBLING = "0000:3b:00.0"
_ON_THE_CARD = dict.fromkeys(MEMORY_READINGS, 3000) | dict.fromkeys(COMPUTE_READINGS, 60_000)


class Fault(NamedTuple):
    # The readings that it slows in a probe, and the share that it leaves of them.
    slows: tuple[str, ...] = ()
    left: float = 1.0
    # The shares that it leaves of the core's clock, the memory's and the power limit.
    core: float = 1.0
    memory: float = 1.0
    power: float = 1.0
    reasons: tuple[str, ...] = ()
    lanes: int = 16
    corrupt_bytes: int = 0


FAULTS = {
    "slow GPU->CPU": Fault(DOWN_BOTH, 0.85),
    "slow CPU->GPU": Fault(UP_BOTH, 0.5),
    "lost lanes": Fault((*DOWN_BOTH, *UP_BOTH), 0.5, lanes=8),
    "slow memory": Fault((*MEMORY_READINGS,), 0.85),
    "slow matrix units": Fault(("compute_matrix",), 0.7),
    "a capped memory clock": Fault((*MEMORY_READINGS,), 0.6, memory=0.6),
    "a stuck core clock": Fault((*COMPUTE_READINGS,), 0.5, core=0.5),
    "a lock that was left": Fault((*COMPUTE_READINGS,), 0.5, core=0.5, reasons=("clock lock",)),
    "a failed fan": Fault((*COMPUTE_READINGS,), 0.6, core=0.6, reasons=("heat",)),
    "a power brake": Fault((*_ON_THE_CARD,), 0.4, core=0.25, reasons=("hardware slowdown", "power brake")),
    "a low power limit": Fault(power=0.55),
    "a power limit that slows a probe": Fault((*COMPUTE_READINGS,), 0.8, power=0.7, reasons=("power cap",)),
    "wrong bytes": Fault(corrupt_bytes=1),
}


def _observations(gpu, faults, busy, beside_job):
    """Those of five minutes."""
    core, memory, power = (
        min((1, *(getattr(f, part) for f in faults))) for part in ("core", "memory", "power")
    )
    reasons = tuple(dict.fromkeys(reason for fault in faults for reason in fault.reasons))
    path = link(width=min((16, *(fault.lanes for fault in faults))), max_width=16)
    clocks = {
        "throttling": reasons,
        "core": {"mhz": round(1980 * core) if busy else 345, "max_mhz": 1980, "loaded": busy},
        "memory": {"mhz": round(2619 * memory), "max_mhz": 2619, "loaded": busy},
    }
    if "clock lock" in reasons:
        clocks |= {"locked_mhz": 990, "locked_without_job": not busy}
    limits = {"watts": 300 if busy else 70, "limit_watts": 700 * power, "default_limit_watts": 700}
    yield signals(gpu, uuid=gpu, clocks=clocks, power=limits)
    record = probe(more=_ON_THE_CARD, gpu=gpu, uuid=gpu, model="Simulated", link=path, throttling=reasons)
    readings = {
        name: figure * prod(fault.left for fault in faults if name in fault.slows)
        for name, figure in record.readings.items()
    }
    if not busy:
        yield replace(record, readings=readings, corrupt_bytes=sum(f.corrupt_bytes for f in faults))
    elif beside_job:
        yield replace(record, readings={way: readings[way] for way in (UP, DOWN)}, beside_job=True)
    else:
        yield LinksUnderLoad(time=0, gpu=gpu, links=(path,))


class SickGpu(History):
    """It has a healthy sibling, and both have been well for some hours."""

    def __init__(self, seed, beside_jobs=None):
        """`beside_jobs` is the share of a job's reads that come with a probe."""
        super().__init__()
        self._chance, self._busy = random.Random(seed), False
        self._beside_jobs = self._chance.choice([0, 0.2]) if beside_jobs is None else beside_jobs
        self.bear([], hours=6)

    def bear(self, names, hours, busy=None, share=1.0, sibling=()):
        """Jobs come and go, unless `busy` says. The faults show for this `share` of the time."""
        for _ in range(round(12 * hours)):
            self._busy = self._busy ^ (self._chance.random() < 0.1) if busy is None else busy
            beside_job = self._chance.random() < self._beside_jobs
            faults = [FAULTS[name] for name in names] if self._chance.random() < share else []
            own = _observations(GPU, faults, self._busy, beside_job)
            theirs = _observations(SIBLING, [FAULTS[name] for name in sibling], self._busy, beside_job)
            self.feed([*own, *theirs], gap=75)
        return self

    @property
    def faults(self):
        return [(kind, severity) for kind, severity, _ in self.open if severity != "info"]
