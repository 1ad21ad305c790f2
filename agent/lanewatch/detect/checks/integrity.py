"""Data came back from the GPU other than it was written, or a multiprocessor miscalculated."""

from lanewatch.detect.checks.base import (
    Cause,
    Check,
    Clean,
    NodeView,
    Verdict,
    Words,
    clean_by,
    has_whole_data_test,
)
from lanewatch.detect.policy import Confirmation
from lanewatch.model.finding import Symptom
from lanewatch.model.record import ProbeRecord
from lanewatch.model.state import GpuState
from lanewatch.units import DAY


class IntegrityCheck(Check):
    subject = "integrity"
    kinds = ("data_corruption",)
    observes = (ProbeRecord,)
    # Ordinary probes compare too little to prove a repair, however quickly they come.
    wants_probes = False
    # A bad riser or multiprocessor errs only now and then.
    rule = Confirmation(raise_after=1, clear_after=100, clear_seconds=7 * DAY, proof_after=1)

    def judge(self, observation: ProbeRecord, gpu: GpuState, node: NodeView) -> Verdict:
        if observation.corrupt_bytes:
            return Symptom(kind="data_corruption", severity="critical", observed=observation.corrupt_bytes)
        return None if observation.corrupt_bytes is None else Clean(proves=has_whole_data_test(observation))

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        return Words(
            "Data read back from the GPU differs from the data written.",
            f"Wrong bytes in one probe: at least {symptom.observed:,.0f}.",
            "Jobs may be getting wrong results.",
            "Keep jobs off it until `sudo lanewatch check --thorough` proves the repair.",
            guess=Cause(
                "A bad riser or cable, or failing GPU or host memory.",
                "Drain the node now. Check ECC counters, and swap the riser, then the card.",
            ),
        )


class ResultsCheck(IntegrityCheck):
    subject = "results"
    kinds = ("wrong_results",)

    def judge(self, observation: ProbeRecord, gpu: GpuState, node: NodeView) -> Verdict:
        if not (wrong := observation.wrong_results):
            return None if wrong is None else clean_by(observation)
        units = observation.wrong_units
        named = ", ".join(map(str, units[:8])) + " and more" * (len(units) > 8)
        detail = (
            f"Multiprocessor{'s' * (len(units) > 1)} {named} of the GPU" if units else "A part of the GPU"
        )
        return Symptom(kind="wrong_results", severity="critical", observed=wrong, detail=detail)

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        return Words(
            f"{symptom.detail} computed a wrong result.",
            f"All did the same work. Results that differ from the rest: {symptom.observed:,.0f}.",
            "The chip is defective, overclocked or short of voltage. Jobs may be getting wrong results.",
            "Drain the node now, and tell those whose jobs ran here (`lanewatch history`). Undo any "
            "overclocking, or have the card replaced: such a fault can pass a test and still be there.",
        )
