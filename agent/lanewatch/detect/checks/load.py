"""A GPU does not bear the full load of `check --thorough` or `--burn` as it should."""

from msgspec import Struct

from lanewatch.collectors import clocks
from lanewatch.detect.checks.base import CLEAN, Check, NodeView, Verdict, Words
from lanewatch.detect.checks.clock_check import USUAL_SHARE_OF_MAX
from lanewatch.detect.policy import Confirmation, Policy
from lanewatch.model.finding import Symptom, gap
from lanewatch.model.record import ProbeRecord, Sustained
from lanewatch.model.signals import HARDWARE_SLOWDOWN, HEAT, POWER_BRAKE
from lanewatch.model.state import GpuState
from lanewatch.units import MINUTE, format_duration, format_operations

# Against its own speed when cool. A healthy desktop card loses a tenth to its power cap, and another to heat.
_HEAT_LOSS = 0.3
# The GPUs at the back of a healthy server breathe the air of those at the front.
_HOTTER_CELSIUS = 20
# A heat sink has reached its temperature by then.
_LONGEST_PROOF_SECONDS = 10 * MINUTE

_CAUSES = {
    "heat": ("A failed fan or pump, blocked airflow, or a heat sink that sits badly.", "Mend the cooling"),
    "brake": (
        "A power supply is too small or has failed, or a power cable is loose.",
        "Check the BMC's event log, the power supplies and the GPU's power cables",
    ),
    "other": (
        "A lower power limit or a locked clock than the other GPUs have, or a weak chip.",
        "Compare its power limit and clocks with theirs",
    ),
}


class Proof(Struct, frozen=True, omit_defaults=True):
    """What it takes to clear the finding: a load this long and, on a GPU that is loaded alone, this rate."""

    seconds: int = 0
    like_rate: float | None = None


def _extended(proof: Proof, load: Sustained) -> Proof:
    seconds = max(round(min(load.seconds, _LONGEST_PROOF_SECONDS)), proof.seconds, 1)
    return Proof(seconds, load.like_rate or proof.like_rate)


def _rate_when_cool(record: ProbeRecord, load: Sustained, gpu: GpuState, node: NodeView) -> float:
    """Heat may have slowed the short launches too. Then the clock, read during the load, tells."""
    read = clocks.COLLECTOR.reading(node.signals.get(gpu.address, {}))
    core = read.core if read and {HEAT, HARDWARE_SLOWDOWN}.intersection(read.throttling or ()) else None
    by_clock = load.rate * USUAL_SHARE_OF_MAX * core.max_mhz / core.mhz if core and core.mhz else 0
    return max(record.readings[load.reading], by_clock)


def _weakness(load: Sustained, own_rate: float, like_rate: float | None, policy: Policy) -> Symptom | None:
    hot = load.throttling.get(HEAT, 0) + load.throttling.get(HARDWARE_SLOWDOWN, 0) >= 0.5
    hotter = load.celsius - load.like_celsius if load.celsius and load.like_celsius else 0
    warning = Symptom(kind="weak_under_load", severity="warning", observed=load.rate, expected=own_rate)
    if load.throttling.get(POWER_BRAKE):
        warning.variant, warning.detail = "brake", "meets the server's power brake"
    elif like_rate and load.rate < (1 - policy.like_loss("compute")) * like_rate:
        warning.variant, warning.expected = "heat" if hot or hotter >= _HOTTER_CELSIUS else "other", like_rate
        warning.detail = f"is {gap(load.rate, like_rate):.0%} slower than like GPUs"
    elif hot and load.rate < (1 - _HEAT_LOSS) * own_rate:
        warning.variant, warning.detail = "heat", f"loses {gap(load.rate, own_rate):.0%} of its speed to heat"
    elif hotter >= _HOTTER_CELSIUS:
        warning.variant, warning.detail = "heat", f"runs {hotter:.0f} C hotter than like GPUs"
        warning.severity = "info"
    else:
        return None
    return warning


class LoadCheck(Check):
    subject = "load"
    kinds = ("weak_under_load",)
    observes = (ProbeRecord,)
    # No probe is long enough to tell.
    wants_probes = False
    judges_speed = True
    rule = Confirmation(raise_after=1, clear_after=1)

    def _proof(self, gpu: GpuState) -> Proof:
        return (gpu.recall(self.subject, Proof) if self.subject in gpu.tracks else None) or Proof()

    def judge(self, observation: ProbeRecord, gpu: GpuState, node: NodeView) -> Verdict:
        # A MIG instance has no compute reading.
        if not (load := observation.sustained) or load.reading not in observation.readings:
            return None
        proof, own_rate = self._proof(gpu), _rate_when_cool(observation, load, gpu, node)
        symptom = _weakness(load, own_rate, load.like_rate or proof.like_rate, node.policy)
        if symptom and symptom.severity != "info":
            return symptom
        if round(load.seconds) < proof.seconds:
            return None
        # One good load ends a warning, even on a GPU that stays the hottest.
        return CLEAN if gpu.fault_about(self.subject) else symptom or CLEAN

    def remember(self, observation: object, gpu: GpuState, node: NodeView) -> Proof | None:
        if self.subject not in gpu.tracks or not isinstance(observation, ProbeRecord):
            return Proof() if gpu.memories.get(self.subject) else None
        return _extended(self._proof(gpu), observation.sustained) if observation.sustained else None

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        load = gpu.last_probe.sustained if gpu.last_probe else None
        assert load
        figures = [f"{format_operations(load.rate)}, against {format_operations(symptom.expected or 0)}"]
        if load.celsius is not None:
            like = "" if load.like_celsius is None else f", against {load.like_celsius:.0f}"
            figures.append(f"{load.celsius:.0f} C{like}")
        if load.watts and load.limit_watts:
            figures.append(f"{load.watts:.0f} of {load.limit_watts:.0f} W")
        cause, step = _CAUSES[symptom.variant or "other"]
        return Words(
            f"Under a full load the GPU {symptom.detail}.",
            f"In a load of {format_duration(round(load.seconds))}: {'; '.join(figures)}.",
            cause,
            f"{step}, then run `sudo lanewatch check --burn {_extended(self._proof(gpu), load).seconds}s`.",
        )
