"""What the checks of passive signals have in common."""

from collections.abc import Iterable
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from lanewatch.detect.checks.base import Check, NodeView, Verdict, clean_by
from lanewatch.model.finding import Finding
from lanewatch.model.observations import Acceptance
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import Signals
from lanewatch.model.state import GpuState
from lanewatch.units import DAY, MINUTE

# Reads that are further apart say nothing about the time between them.
LONGEST_GAP_SECONDS = 20 * MINUTE


class CardMemory(Struct, kw_only=True, omit_defaults=True):
    """What a check keeps between reads."""

    uuid: str | None = None
    # When `check --thorough` last ran while a finding was open.
    verified_at: float = 0.0


class AcceptingMemory(CardMemory):
    """A repair ends what was accepted, so that the same fault is raised again."""

    read_at: float = 0.0
    # For how long the GPU has done better than what was accepted.
    better_seconds: float = 0.0

    def is_repaired(self, now: float, *, better: bool) -> bool:
        seconds = self.better_seconds + min(now - self.read_at, LONGEST_GAP_SECONDS) if better else 0.0
        self.better_seconds = 0.0 if seconds > DAY else seconds
        return seconds > DAY


Memory = TypeVar("Memory", bound=CardMemory)


class PassiveCheck(Check, Generic[Memory]):
    """Its verdict and its memory come from one step. The driver repeats a card's faults in any slot."""

    observes: ClassVar[tuple[type, ...]] = (Signals,)
    belongs_to = "slot"
    wants_probes = False
    # It is shown the signals that have a reading of one of these.
    collectors: ClassVar[tuple[str, ...]]
    memory_type: type[Memory]
    # Another card in the slot starts with a fresh memory.
    remembers_card: ClassVar[bool] = True
    _memory: Memory | None = None

    def assess(self, observation: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        """It may change `memory`, which is then kept."""
        raise NotImplementedError

    def assess_probe(self, record: ProbeRecord, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        """For a check that observes probes too. Only the next read shows how a thorough one went."""
        if clean_by(record).proves:
            memory.verified_at = record.time
        return None

    def accept(self, memory: Memory, gpu: GpuState) -> None:
        """Changes `memory` so that the GPU as it is raises nothing."""

    def heeds(self, record: ProbeRecord, gpu: GpuState) -> bool:
        """Most probes say nothing about the subject, and a replay has millions."""
        return self.subject in gpu.tracks

    def wants_another_look(self, gpu: GpuState, node: NodeView) -> bool:
        """Whether reading the signals again, soon, could raise a finding."""
        return self.subject in gpu.tracks and not gpu.reported_about(self.subject)

    def memory_of(self, gpu: GpuState) -> Memory:
        return gpu.recall(self.subject, self.memory_type) or self.memory_type()

    def alarm(self, gpu: GpuState) -> Finding | None:
        """The warning or critical finding that is open, also where another explains it."""
        finding = gpu.reported_about(self.subject)
        return finding if finding and finding.severity != "info" else None

    def judge(self, observation: Signals | ProbeRecord, gpu: GpuState, node: NodeView) -> Verdict:
        self._memory = None
        if isinstance(observation, ProbeRecord):
            if not self.heeds(observation, gpu):
                return None
        elif observation.readings.keys().isdisjoint(self.collectors):
            return None
        self._memory = memory = self.memory_of(gpu)
        if self.remembers_card and observation.uuid not in (None, memory.uuid):
            self._memory = memory = self.memory_type(uuid=observation.uuid)
        if isinstance(observation, ProbeRecord):
            return self.assess_probe(observation, memory, gpu, node)
        return self.assess(observation, memory, gpu, node)

    def remember(self, observation: Any, gpu: GpuState, node: NodeView) -> object:
        if isinstance(observation, Acceptance):
            # What another finding has as its evidence is accepted with that, though it may be at rest now.
            known = {*gpu.tracks, *(subject for track in gpu.tracks.values() for subject in track.joined)}
            self._memory = self.memory_of(gpu) if self.subject in known else None
            if self._memory:
                self.accept(self._memory, gpu)
        return self._memory


def is_lost(gpu: GpuState) -> bool:
    return "presence" in gpu.tracks or "response" in gpu.tracks


def is_loaded(gpu: GpuState, node: NodeView) -> bool:
    """Whether a job was working the GPU at the latest read. Where no driver tells, any job counts."""
    readings = node.signals.get(gpu.address, {})
    clocks = readings.get("clocks", {})
    told = [
        reading for reading in (readings.get("pcie"), clocks.get("core"), clocks.get("memory")) if reading
    ]
    if told:
        return any(reading.get("loaded") for reading in told)
    return gpu.skip is not None and gpu.skip.reason == "busy"


def wants_another_look(address: str, checks: Iterable[type[Check]], node: NodeView) -> bool:
    gpu = node.gpus.get(address) or node.devices.get(address)
    passive = (check() for check in checks if issubclass(check, PassiveCheck))
    return gpu is not None and any(
        check.wants_another_look(gpu, node) for check in passive if gpu.device_class in check.classes
    )


def if_meant(gpu: GpuState) -> str:
    return f"If it is meant, run {gpu.accept_command}."
