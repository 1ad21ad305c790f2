"""What lanewatch concludes."""

from typing import Literal

from msgspec import Struct, field

from lanewatch.model.device_classes import ClassName, describe_device

Severity = Literal["info", "warning", "critical"]

SEVERITY_RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}


def gap(first: float | None, second: float | None) -> float:
    """How far two figures are apart, as a share of the greater."""
    if first is None or second is None or first == second:
        return 0.0
    return 1 - min(first, second) / max(first, second)


def without_names(summary: str, device: str | None) -> str:
    """For beside a heading that names the device. A card's or a drive's summary starts with its names."""
    names, _, rest = summary.partition(": ")
    return rest if device in names.split(", ") else summary


class Symptom(Struct, kw_only=True, omit_defaults=True):
    """What a single observation suggests. It takes several to make a finding."""

    kind: str
    severity: Severity
    reading: str | None = None
    observed: float | None = None
    expected: float | None = None
    hop: str | None = None
    # The particulars, in words, that only the rule which saw the symptom knows.
    detail: str | None = None
    # Which form of the kind it is, where a check has words for several.
    variant: str | None = None
    # The reading whose figures `observed` and `expected` are, where that is not `reading`.
    quoted: str | None = None
    # How many probes show it.
    probes: int = 0
    # The check has evidence enough, so the engine need count no more.
    confirmed: bool = False
    # A job had the GPU, and the fault may show at no other time.
    under_load: bool = False
    # When the subject was last seen well, where its track does not date the fault. 0 if it never was.
    well_until: float | None = None
    # It has come and gone already, so a few clean observations prove nothing.
    intermittent: bool = False
    # It has not lasted long, and so may be the first spell of many.
    brief: bool = False

    @property
    def loss(self) -> float:
        return gap(self.observed, self.expected)


class Finding(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # The address of the GPU or other device, or NODE.
    gpu: str
    device_class: ClassName = field(default="gpu", name="class")
    # What a driver calls a card or a drive, such as mlx5_3.
    device: str | None = None
    kind: str
    severity: Severity
    reading: str | None = None
    since: float
    summary: str
    evidence: str
    cause: str
    next_step: str
    # How far it has come toward being cleared.
    recovery: str | None = None
    observed: float | None = None
    expected: float | None = None
    hop: str | None = None

    @property
    def about(self) -> str:
        return describe_device(self.device_class, self.gpu, self.device)

    @property
    def bare_summary(self) -> str:
        return without_names(self.summary, self.device)


class Change(Struct, frozen=True, kw_only=True):
    time: float
    state: Literal["raised", "cleared"]
    finding: Finding
