"""What `fleet` reports of each node."""

from typing import Literal

from msgspec import Struct

from lanewatch.fleet.nodes import Device, OpenFinding
from lanewatch.model.answer import WORST_FIRST, Answer, Health

# A node's own health, or one of the two things that only the fleet can say of it.
Status = Health | Literal["outlier", "unread"]


def health_of(status: Status) -> Health:
    """The one that it counts as, in an exit status and in the page's colours."""
    return "warning" if status == "outlier" else "unknown" if status == "unread" else status


# The worst comes first.
STATUSES: tuple[Status, ...] = (
    *(health for health in WORST_FIRST if Answer.of(health).sick),
    "outlier",
    "unread",
    *(health for health in WORST_FIRST if not Answer.of(health).sick),
)


class GpuRow(Struct, kw_only=True, omit_defaults=True):
    address: str
    model: str | None = None
    uuid: str | None = None
    link: str | None = None
    software: dict[str, str] = {}
    # The best figure of each reading, or the latest where it has a finding.
    readings: dict[str, float] = {}
    last_probe_time: float | None = None
    undecided: str | None = None
    # It is set to `probe: false`.
    passive: bool = False
    # Its transfers were slow, but a busy host may be the cause.
    maybe_slow: bool = False


class NodeRow(Struct, kw_only=True, omit_defaults=True):
    node: str
    status: Status
    type: str | None = None
    gpus: list[GpuRow]
    devices: list[Device] = []
    settings: dict[str, str] = {}
    findings: list[OpenFinding]
    undecided: str | None = None
    unread: str | None = None
    # When its agent last answered, if it does not now.
    last_answer_time: float | None = None
    simulated: bool = False
    # The URL of its status page.
    page: str | None = None

    def versions(self, part: str) -> set[str]:
        return {version for gpu in self.gpus if (version := gpu.software.get(part))}
