"""What the checks of clocks have in common: how a read is understood, and how long a fault must last."""

from typing import ClassVar, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from lanewatch.collectors import clocks, power, temperature
from lanewatch.detect.checks.base import Clean, NodeView, Verdict, clean_by
from lanewatch.detect.checks.passive import AcceptingMemory, PassiveCheck, is_loaded
from lanewatch.detect.likes import like_gpus
from lanewatch.detect.policy import Confirmation
from lanewatch.detect.spell import Spell
from lanewatch.model.finding import Symptom
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import HEAT, Power, Signals
from lanewatch.model.state import GpuState
from lanewatch.units import MINUTE, format_duration

# A desktop card loses a tenth of its core clock at its temperature target, and of its memory's in a job.
WELL_DOWN = 0.18
# Desktop cards name a highest clock that they never reach.
USUAL_SHARE_OF_MAX = 0.88
_AT_POWER_LIMIT = 0.95
PROVE = "then run `sudo lanewatch check --thorough`."


class Lock(Struct, kw_only=True, omit_defaults=True):
    mhz: int
    # It came with a new job. An admin's comes to an idle GPU, or in the middle of a job.
    by_job: bool
    # The latest jobs that ran under it, and when the GPU was first without any since.
    owners: tuple[int, ...] = ()
    free_since: float | None = None


class Memory(AcceptingMemory):
    spell: Spell = field(default_factory=Spell)
    # The driver's time under each reason, at the latest read.
    throttled_seconds: dict[str, float] = field(default_factory=dict)
    # Since when the reads under load have been clean, and when that was last long enough to tell.
    clean_since: float | None = None
    well_at: float = 0.0
    # The highest core clock that the card names, and that it has had under load.
    max_mhz: int = 0
    best_mhz: int = 0
    # The clock that the operator has settled for, or 0 if the fault showed none.
    accepted_mhz: float | None = None
    # The lock on its core clock, and the jobs that the latest read found.
    lock: Lock | None = None
    jobs: tuple[int, ...] = ()


class Moment(NamedTuple):
    """What a read or a probe shows of the clocks."""

    time: float
    reading: clocks.Clocks
    # For each reason, its share of the time since the last read; 1 if it holds now.
    shares: dict[str, float]
    # The verdict if nothing is wrong.
    clean: Clean
    # The core clock under load, the one that it is held to, and the one that a loss is quoted against.
    mhz: int | None = None
    usual_mhz: float = 0.0
    full_mhz: int = 0
    # How much of its power limit the GPU draws.
    power_share: float | None = None

    @property
    def at_power_limit(self) -> bool:
        return (self.power_share or 0) >= _AT_POWER_LIMIT

    def loss(self, mhz: int | None) -> float:
        return 1 - mhz / self.usual_mhz if mhz and self.usual_mhz else 0.0


class ClockCheck(PassiveCheck[Memory]):
    observes: ClassVar[tuple[type, ...]] = (Signals, ProbeRecord)
    collectors = ("clocks",)
    rule = Confirmation(raise_after=2, clear_after=3, clear_seconds=30 * MINUTE, proof_after=1)
    memory_type = Memory
    # The clock that it is about.
    part: ClassVar[str] = "core"

    def weigh(self, moment: Moment, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        raise NotImplementedError

    def assess_probe(self, record: ProbeRecord, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        reading, shares = clocks.Clocks(throttling=record.throttling), dict.fromkeys(record.throttling, 1.0)
        return self.weigh(Moment(record.time, reading, shares, clean_by(record)), memory, gpu, node)

    def assess(self, observation: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        moment = self._moment(observation, memory, gpu, node)
        verdict = self.weigh(moment, memory, gpu, node)
        if isinstance(verdict, Symptom):
            memory.clean_since = None
            verdict.well_until = memory.well_at if verdict.under_load else None
        elif verdict and verdict.under_load:
            memory.clean_since = memory.clean_since or moment.time
            if moment.time - memory.clean_since >= self.rule.clear_seconds:
                memory.well_at = moment.time
        clock, accepted = getattr(moment.reading, self.part), memory.accepted_mhz
        is_shown = accepted is not None and clock and clock.loaded
        if is_shown and memory.is_repaired(moment.time, better=clock.mhz * (1 - WELL_DOWN) > accepted):
            memory.accepted_mhz = None
        memory.throttled_seconds, memory.read_at = moment.reading.throttled_seconds, moment.time
        return verdict

    def _moment(self, signals: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Moment:
        reading = clocks.COLLECTOR.reading(signals.readings) or clocks.Clocks()
        seconds, before = max(signals.time - memory.read_at, 1), memory.throttled_seconds
        rises = {why: total - before.get(why, total) for why, total in reading.throttled_seconds.items()}
        shares = {why: min(rise / seconds, 1) for why, rise in rises.items() if rise > 0}
        shares |= dict.fromkeys(reading.throttling or (), 1.0)
        sensor = temperature.COLLECTOR.reading(signals.readings)
        if sensor and sensor.margin_celsius is not None and sensor.margin_celsius <= 0:
            shares[HEAT] = 1.0
        moment = Moment(signals.time, reading, shares, Clean(under_load=is_loaded(gpu, node)))
        if not (core := reading.core):
            return moment
        memory.max_mhz = max(memory.max_mhz, core.max_mhz)
        memory.best_mhz = max(memory.best_mhz, core.mhz if core.loaded else 0)
        like = (memory, *map(self.memory_of, like_gpus(gpu, node)))
        best = max(each.best_mhz for each in like if each.max_mhz == memory.max_mhz)
        least = USUAL_SHARE_OF_MAX * core.max_mhz
        drawn = power.COLLECTOR.reading(signals.readings) or Power()
        return moment._replace(
            mhz=core.mhz if core.loaded else None,
            usual_mhz=memory.accepted_mhz or max(best, least),
            full_mhz=best if best >= least else core.max_mhz,
            power_share=drawn.watts / drawn.limit_watts if drawn.watts and drawn.limit_watts else None,
        )

    def low_clock(self, kind: str, variant: str | None, mhz: float | None, full_mhz: int) -> Symptom:
        observed, expected = (clock * 1e6 if clock else None for clock in (mhz, full_mhz))
        return Symptom(kind=kind, severity="info", observed=observed, expected=expected, variant=variant)

    def once_lasting(self, symptom: Symptom, seconds: float, spell: Spell, gpu: GpuState) -> Symptom:
        """The symptom is info until the spell has lasted that long. A warning keeps the kind that it has."""
        symptom.under_load = spell.under_load
        if alarm := self.alarm(gpu):
            # The next finding will need all of its own time.
            symptom.kind, spell.seconds = alarm.kind, min(spell.seconds, MINUTE)
        if alarm or spell.seconds >= seconds:
            detail = f"It has been so for {format_duration(seconds)} in all."
            return replace(symptom, severity="warning", confirmed=True, detail=detail)
        return replace(symptom, detail=f"It becomes a warning after {format_duration(seconds)} in all.")

    def accept(self, memory: Memory, gpu: GpuState) -> None:
        if memory.spell.mhz or self.alarm(gpu):
            memory.accepted_mhz = memory.spell.mhz or memory.accepted_mhz or 0
        memory.spell = Spell()


def describe_loss(symptom: Symptom, part: str = "core") -> str:
    """A sentence to follow another, where the clock is known."""
    if not (symptom.observed and symptom.expected and symptom.observed < symptom.expected):
        return ""
    return (
        f" Its {part} runs at {symptom.observed / 1e6:,.0f} of {symptom.expected / 1e6:,.0f} MHz, "
        f"which costs jobs up to {symptom.loss:.0%} of their speed."
    )
