"""The GPU may draw less power than like GPUs of its node, or than it was made to."""

from lanewatch.collectors import clocks, power
from lanewatch.detect.checks.base import Clean, NodeView, Verdict, Words, clean_by
from lanewatch.detect.checks.passive import LONGEST_GAP_SECONDS, AcceptingMemory, PassiveCheck, if_meant
from lanewatch.detect.likes import like_gpus
from lanewatch.detect.policy import Confirmation
from lanewatch.model.finding import Symptom, gap
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import Power, Signals
from lanewatch.model.state import GpuState
from lanewatch.units import HOUR

_LOW_SHARE = 0.95
# A cap for the whole node may reach its GPUs one by one.
_CHANGING_SECONDS = HOUR


class Memory(AcceptingMemory):
    limit: float | None = None
    default: float | None = None
    # The limit has changed while it was watched, and since when it has been below a like GPU's.
    changed: bool = False
    low_since: float | None = None
    accepted: float | None = None


class PowerLimitCheck(PassiveCheck[Memory]):
    subject = "power_limit"
    kinds = ("power_limit_low",)
    observes = (Signals, ProbeRecord)
    collectors = ("power",)
    # For a cap that has come back before, as with each job of a scheduler. Any other ends at once.
    rule = Confirmation(raise_after=2, clear_after=2, clear_seconds=6 * HOUR, proof_after=1)
    memory_type = Memory

    def assess_probe(self, record: ProbeRecord, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        clean = clean_by(record)
        return clean if clean.proves and not gpu.shows(self.subject) else None

    def assess(self, observation: Signals, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        reading = power.COLLECTOR.reading(observation.readings) or Power()
        if not reading.limit_watts:
            return None
        memory.changed |= memory.limit not in (None, reading.limit_watts)
        memory.limit, memory.default = reading.limit_watts, reading.default_limit_watts
        better = memory.accepted is not None and _LOW_SHARE * reading.limit_watts > memory.accepted
        if memory.is_repaired(observation.time, better=better):
            memory.accepted = None
        memory.read_at = observation.time
        return self._compare(memory, gpu, node)

    def _compare(self, memory: Memory, gpu: GpuState, node: NodeView) -> Verdict:
        limit, now = memory.limit or 0, memory.read_at
        others = (self.memory_of(other) for other in like_gpus(gpu, node))
        like = [
            o for o in others if o.default == memory.default and abs(now - o.read_at) <= LONGEST_GAP_SECONDS
        ]
        highest = max((other.limit or 0 for other in like), default=0)
        # A limit that somebody has raised is no measure for the others.
        theirs, default = min(highest, memory.default or highest), memory.default or 0
        if memory.accepted:
            theirs, default = min(theirs, memory.accepted), min(default, memory.accepted)
        alarm, track = self.alarm(gpu), gpu.tracks.get(self.subject)
        if not like and memory.low_since and track and any(s.observed == limit for s in track.symptoms):
            # With no like GPU to be read, nothing has shown that the symptom was wrong.
            return None
        symptom = Symptom(
            kind=self.kinds[0], severity="info", observed=limit, expected=default, variant="node"
        )
        if limit >= _LOW_SHARE * theirs:
            memory.low_since = None
            relapsed = alarm and gpu.relapses(self.subject)
            return Clean(proves=not relapsed) if limit >= _LOW_SHARE * default else symptom
        memory.low_since = memory.low_since or now
        changing = (
            any(each.changed for each in (memory, *like)) and now - memory.low_since < _CHANGING_SECONDS
        )
        symptom.expected, symptom.variant, symptom.well_until = theirs, "siblings", memory.low_since
        symptom.severity = "info" if changing and not alarm else "warning"
        return symptom

    def wants_another_look(self, gpu: GpuState, node: NodeView) -> bool:
        # The first GPU of a node is judged before anything is known of the others.
        verdict = None if self.alarm(gpu) else self._compare(self.memory_of(gpu), gpu, node)
        if not isinstance(verdict, Symptom):
            return False
        return verdict.severity == "warning" or verdict.variant != gpu.variant_of(self.subject)

    def accept(self, memory: Memory, gpu: GpuState) -> None:
        memory.accepted = memory.limit

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        alone = symptom.variant == "siblings"
        own = _loaded_mhz(gpu, node)
        theirs = max((_loaded_mhz(other, node) for other in like_gpus(gpu, node)), default=0)
        clock = f" Under load its core runs at {own:,} MHz, {gap(own, theirs):.0%} below theirs."
        return Words(
            f"The GPU's power limit is {symptom.observed:,.0f} W, where "
            f"{'like GPUs of this node have' if alone else 'its default is'} {symptom.expected:,.0f} W. "
            f"A job that needs the power loses up to {symptom.loss:.0%} of its speed.",
            f"This is the limit that the driver enforces.{clock if alone and 0 < own < theirs else ''}",
            "A job, a script or the BMC has capped it, or a power cable tells the card to draw less."
            if alone
            else "No like GPU of the node has more, so it may be the site's setting.",
            f"Set the limit with `nvidia-smi -pl` or `amd-smi set`, or look in the BMC. {if_meant(gpu)}",
        )


def _loaded_mhz(gpu: GpuState, node: NodeView) -> int:
    reading = clocks.COLLECTOR.reading(node.signals.get(gpu.address, {}))
    return reading.core.mhz if reading and reading.core and reading.core.loaded else 0
