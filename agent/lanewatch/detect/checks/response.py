"""The GPU is on the bus, but its driver has lost it, or workers hang on it. Jobs would fail there too."""

from msgspec.structs import replace

from lanewatch.detect.checks.base import CLEAN, WITHDRAWN, Cause, Check, NodeView, Verdict, Words
from lanewatch.detect.policy import Confirmation
from lanewatch.model.finding import Symptom
from lanewatch.model.observations import FailedProbe, Presence, SkippedProbe
from lanewatch.model.record import ProbeRecord
from lanewatch.model.signals import Signals
from lanewatch.model.state import Failure, GpuState


def judge_failure(failure: Failure) -> Symptom | None:
    if not failure.cause:
        return None
    # An overloaded host can make one worker late, but the driver's word needs no second.
    return Symptom(
        kind="gpu_unresponsive",
        severity="critical",
        detail=failure.detail,
        variant=failure.cause,
        confirmed=failure.cause == "lost",
    )


def judge_answer(gpu: GpuState) -> Verdict:
    """The driver answered for the GPU. That finds a lost or silent one again.

    Only a probe clears a hang in a probe.
    """
    track = gpu.tracks.get(ResponseCheck.subject)
    return CLEAN if track and all(symptom.variant != "hung" for symptom in track.symptoms) else None


class ResponseCheck(Check):
    subject = "response"
    kinds = ("gpu_unresponsive",)
    observes = (ProbeRecord, FailedProbe, SkippedProbe, Presence, Signals)
    belongs_to = "slot"
    rule = Confirmation(raise_after=2, clear_after=1)

    def judge(
        self,
        observation: ProbeRecord | FailedProbe | SkippedProbe | Presence | Signals,
        gpu: GpuState,
        node: NodeView,
    ) -> Verdict:
        if isinstance(observation, ProbeRecord):
            return CLEAN
        if gpu.shows("presence"):
            # gpu_missing says the same and more, or will at the next read of the bus.
            return WITHDRAWN if gpu.is_gone else None
        if isinstance(observation, FailedProbe):
            return judge_failure(observation.failure)
        if isinstance(observation, Signals):
            symptom = observation.failure and judge_failure(observation.failure)
            if symptom and symptom.variant == "hung":
                return replace(symptom, variant="silent")
            return symptom or (judge_answer(gpu) if observation.answered else None)
        is_busy = isinstance(observation, SkippedProbe) and observation.skip.reason == "busy"
        return judge_answer(gpu) if is_busy else None

    def explain(self, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
        lost = symptom.variant == "lost"
        return Words(
            f"The GPU does not respond: {symptom.detail}.",
            "The driver reports it as lost."
            if lost
            else "More than one worker in a row hung on it, or was refused it by the driver.",
            "Jobs on it will fail.",
            "Drain the node and read the kernel log. Reset the GPU or power-cycle the node, "
            "then run `sudo lanewatch check --thorough`.",
            guess=Cause("It has lost power or its link, or its firmware or driver is stuck."),
        )
