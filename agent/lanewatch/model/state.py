"""What is remembered about each GPU. These records are the state file's format."""

from typing import Any, Literal, TypeVar

from msgspec import Struct, ValidationError, convert

from lanewatch.model.answer import gravest_first
from lanewatch.model.device_classes import NODE, ClassName, describe_device
from lanewatch.model.finding import Finding, Severity, Symptom
from lanewatch.model.pcie import Link, Vendor
from lanewatch.model.record import ProbeRecord

Memory = TypeVar("Memory")
# A recording with more is of many nodes, whose GPUs have nothing to do with each other.
MOST_GPUS_IN_A_NODE = 64
# A finding about these can be about a link that several devices share.
SHARED_SUBJECTS = ("presence", "link", "errors")
SkipReason = Literal[
    "busy",
    "activity_unknown",
    "job_arrived",
    "paused",
    "mig",
    "exclusive_mode",
    "passthrough",
    "disabled",
    "no_memory",
    "no_local_cpu",
    "still_rising",
    "locked",
    "worker_stuck",
    "interrupted",
    # Only beside a job, and never stored.
    "job_unsteady",
    "mps",
    "late",
]


class Series(Struct, kw_only=True, omit_defaults=True):
    """What is kept of one reading's figures."""

    # How many there have been, and how many of those on a calm host.
    probes: int = 0
    calm_probes: int = 0
    # Each figure that no later one has reached, with those two counts as they then were. Oldest first.
    peaks: list[tuple[float, int, int]] = []
    # The latest figures that needed no excuse, oldest first.
    latest: list[float] = []
    # How many in a row were more than the hardware can do.
    impossible: int = 0
    # What excuses the latest figure, or would if its time were not used up, and when that was read.
    excuse: str | None = None
    spent_excuse: str | None = None
    time: float = 0.0
    # For how long each excuse has been used since the reading was last at full speed.
    excused_seconds: dict[str, float] = {}


class Baseline(Struct, kw_only=True, omit_defaults=True):
    value: float
    # The standard deviation of the first probes.
    spread: float = 0.0
    # How widely its figures differ while nothing is wrong, as a share. None while that is being learned.
    scatter: float | None = None
    # How many probes have reached it, counted up to a full baseline's.
    reached: int = 0
    # When a probe last showed no loss.
    held_at: float | None = None
    # For a latency: the figures so far, until there are enough.
    samples: list[float] = []


class SoftwareChange(Struct, kw_only=True, omit_defaults=True):
    time: float
    # The former versions of the parts that changed, and the baselines under them.
    versions: dict[str, str]
    baselines: dict[str, float] = {}
    # What the last probes before it reached.
    levels: dict[str, float] = {}
    # The readings that fell with it, and whose loss was accepted.
    accepted: tuple[str, ...] = ()

    def came_after_fall(self, reading: str, figure: float) -> bool:
        """The reading had gone most of the way from its baseline to this figure already."""
        return 0 < self.levels.get(reading, 0) < (self.baselines.get(reading, 0) + figure) / 2


class Move(Struct, frozen=True, kw_only=True):
    """A card came from another slot."""

    # When it turned up in the new one; 0 until then.
    time: float
    former_address: str
    # The subjects that had a warning or a critical there.
    faults: tuple[str, ...] = ()


class Track(Struct, kw_only=True, omit_defaults=True):
    """A suspicion, or an open finding, about one subject."""

    since: float
    # The latest run of symptoms, oldest first.
    symptoms: list[Symptom] = []
    finding: Finding | None = None
    # The finding that it would be, if another did not explain it.
    explained: Finding | None = None
    # That of the symptom which raised the finding.
    variant: str | None = None
    # That of the gravest symptom which it explains.
    least_severity: Severity = "info"
    # When it eased from critical, or until when it stays so after turning critical again.
    critical_until: float = 0.0
    # The subjects that it has explained.
    joined: list[str] = []
    # It showed under load, so it clears only under load.
    under_load: bool = False
    # When the finding's cause was last looked for. A new card or new software resets it.
    worded_at: float = 0.0
    # The times between which the loss last deepened.
    deepened: tuple[float, float] | None = None
    # That of its latest symptom.
    brief: bool = False
    # The clean observations since the last symptom, the time that they span, and when the last one came.
    clean_streak: int = 0
    clean_seconds: float = 0.0
    clean_at: float | None = None
    # What a fault that comes and goes must outlast, beyond its check's own rule.
    clear_after: int = 0
    clear_seconds: float = 0.0

    @property
    def reported(self) -> Finding | None:
        return self.finding or self.explained


class Recurrence(Struct, kw_only=True, omit_defaults=True):
    """What a subject's next track needs to know of the earlier ones."""

    # A bit for each recent verdict, set for a symptom. The lowest is the latest.
    marks: int = 0
    # How many findings have cleared, each within a week of the next, and when the last one did.
    cleared: int = 0
    cleared_at: float = 0.0


class Skip(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    reason: SkipReason
    detail: str
    pids: tuple[int, ...] = ()


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True, tag=True):
    detail: str
    # What to install, where that is the cure.
    missing_runtime: str | None = None
    # "lost": the driver says so. "hung": a worker passed its deadline, or cannot be killed.
    # "refused": the driver cannot open the GPU, and does not say that it is lost.
    cause: Literal["lost", "hung", "refused"] | None = None


class GpuState(Struct, kw_only=True, omit_defaults=True):
    address: str
    # Cards, drives and the node itself have such a state too, kept apart from those of the GPUs.
    device_class: ClassName = "gpu"
    # What drivers call a card or a drive, and the firmware its slot.
    names: tuple[str, ...] = ()
    slot: str | None = None
    vendor: Vendor | None = None
    # What the bus calls it; a probe learns the model's proper name.
    name: str | None = None
    baselines: dict[str, Baseline] = {}
    series: dict[str, Series] = {}
    # Oldest first.
    software_changes: list[SoftwareChange] = []
    # When the host's CPUs turned busy; 0 if they have been from the first probe.
    busy_since: float | None = None
    # The link on which its GPU->CPU baselines were reached.
    baseline_link: Link | None = None
    # How many probes the baselines rest on, counted up to a full baseline's.
    probes: int = 0
    first_probed: float | None = None
    # When a GPU was first there.
    first_seen: float = 0.0
    moved: Move | None = None
    # The cards that were here before, in case they turn up in another slot.
    # Quoted whole, as Python 3.10 does not resolve a quoted name inside list[].
    former_cards: "list[GpuState]" = []
    # The links as last seen under load, and the best bottleneck ever seen so.
    loaded_links: tuple[Link, ...] = ()
    best_link: Link | None = None
    best_link_seen: float | None = None
    # What the operator accepted, though it falls short of the hardware.
    accepted: dict[str, float] = {}
    # The readings that an accepted finding was about. Only their own past is asked of them.
    waived: list[str] = []
    # How low each reading may fall now and then, where such a finding was accepted.
    accepted_dips: dict[str, float] = {}
    # By hop, counted from the GPU's own link, as addresses can change.
    accepted_links: dict[int, Link] = {}
    tracks: dict[str, Track] = {}
    recurrences: dict[str, Recurrence] = {}
    # What checks have asked to have kept, by subject.
    memories: dict[str, Any] = {}
    last_probe: ProbeRecord | None = None
    # Why the latest attempt gave no record.
    skip: Skip | None = None
    failure: Failure | None = None
    # Why the passive worker's latest read of it is incomplete.
    unread: str | None = None
    # Why its latest probe of a subject cannot vouch for that, as when a reading was low with an excuse.
    doubts: dict[str, str] = {}

    @property
    def findings(self) -> list[Finding]:
        return [track.finding for track in self.tracks.values() if track.finding]

    @property
    def shared_findings(self) -> list[Finding]:
        """Its faults that another device on the same link reports."""
        tracks = (self.tracks.get(subject) for subject in SHARED_SUBJECTS)
        return [track.explained for track in tracks if track and track.explained and track.explained.hop]

    @property
    def is_gone(self) -> bool:
        return self.reported_about("presence") is not None

    @property
    def accept_command(self) -> str:
        is_gpu = self.device_class == "gpu" and self.address != NODE
        return f"`lanewatch accept --{'gpu' if is_gpu else 'device'} {self.address}`"

    @property
    def about(self) -> str:
        return describe_device(self.device_class, self.address, *self.names[:1])

    @property
    def gravest_first(self) -> list[Finding]:
        return gravest_first(self.findings)

    def finding_about(self, subject: str) -> Finding | None:
        return self.tracks[subject].finding if subject in self.tracks else None

    def reported_about(self, subject: str) -> Finding | None:
        """Its finding, also where another explains it."""
        return self.tracks[subject].reported if subject in self.tracks else None

    def fault_about(self, subject: str) -> Finding | None:
        """Its finding, if that is a warning or a critical."""
        finding = self.finding_about(subject)
        return finding if finding and finding.severity != "info" else None

    def variant_of(self, subject: str) -> str | None:
        """The variant that its finding was worded for, also where another explains it."""
        return self.tracks[subject].variant if self.reported_about(subject) else None

    def symptom_of(self, subject: str) -> Symptom | None:
        """The latest verdict about the subject, if that was a symptom."""
        track = self.tracks.get(subject)
        return track.symptoms[-1] if track and track.symptoms else None

    def shows(self, subject: str) -> bool:
        return self.symptom_of(subject) is not None

    def relapses(self, subject: str) -> int:
        """How many findings about the subject came shortly before the present one."""
        return self.recurrences[subject].cleared if subject in self.recurrences else 0

    def recall(self, subject: str, kind: type[Memory]) -> Memory | None:
        """A fresh copy of what a check has had kept. What another version kept may not fit."""
        try:
            return convert(self.memories[subject], kind) if subject in self.memories else None
        except ValidationError:
            return None

    @property
    def last_known_links(self) -> tuple[Link, ...]:
        """Its path, for when it has left the bus."""
        return self.recall("presence", tuple[Link, ...]) or self.loaded_links

    @property
    def model(self) -> str | None:
        return (self.last_probe and self.last_probe.model) or self.name


# These go with a card to another slot. The others describe the slot.
CARD_FIELDS = (
    "baselines",
    "series",
    "software_changes",
    "baseline_link",
    "probes",
    "first_probed",
    "moved",
    "accepted",
    "waived",
    "accepted_dips",
    "doubts",
    "last_probe",
)
