"""`fleet`: every node's verdict, worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from lanewatch.config.node_names import fold_names, short_name
from lanewatch.detect.node_types import closest_fit
from lanewatch.errors import UserError
from lanewatch.fleet import outliers as rules
from lanewatch.fleet.equipment import devices_of, equipment_outliers
from lanewatch.fleet.grouping import Family, group_nodes, installed, type_of
from lanewatch.fleet.incidents import Incident, find_incidents, slow_reading, subject_of
from lanewatch.fleet.nodes import Gpu, Node, OpenFinding, name_order
from lanewatch.fleet.outliers import Outlier
from lanewatch.fleet.rows import STATUSES, GpuRow, NodeRow, Status, health_of
from lanewatch.fleet.shortfall import usual_levels
from lanewatch.model.answer import Answer
from lanewatch.model.finding import SEVERITY_RANK
from lanewatch.model.reference import Host, NodeType

# The outliers that could be a design.
_LESSER = ("gpu_missing", "other_model", "lesser_link", "device_missing", "device_link")


class TypeRow(Struct, kw_only=True, omit_defaults=True):
    reference: NodeType
    nodes: int
    # For each part of the software, how many nodes run each version.
    software: dict[str, dict[str, int]]
    # It comes from --reference.
    declared: bool = False
    # The outliers among its nodes, as the types that they would be if they are meant to be so.
    lesser_types: list[NodeType] = []


class Survey(Struct, kw_only=True):
    incidents: list[Incident]
    nodes: list[NodeRow]
    outliers: list[Outlier]
    types: list[TypeRow]
    stray_lines: list[str]

    @property
    def answer(self) -> Answer:
        skipped = [Answer.CANNOT_TELL] if self.stray_lines else []
        return Answer.of_all([*(Answer.of(health_of(row.status)) for row in self.nodes), *skipped])


def survey(
    read: Iterable[Node], declared: Sequence[NodeType] = (), stray_lines: Sequence[str] = ()
) -> Survey:
    nodes = sorted(read, key=lambda node: name_order(node.name))
    if twice := [name for name, count in Counter(node.name for node in nodes).items() if count > 1]:
        raise UserError(f"two inputs are both node {twice[0]}; give one for each node")
    found: dict[str, list[Outlier]] = defaultdict(list)
    rows = {node.name: _row(node) for node in nodes}
    types = [_judge(family, declared, found, rows) for family in group_nodes(nodes, declared)]
    for node in nodes:
        if not node.gpus and not node.unread and not node.doubt:
            found[node.name].append(rules.without_gpus(node))
        found[node.name].sort(key=lambda outlier: -outlier.loss)
        rows[node.name].status = _status(rows[node.name], found[node.name])
    incidents = find_incidents(list(rows.values()), found)
    # One node with a fault of its own must not be buried under many that share one.
    company: dict[str, int] = {}
    for incident in incidents:
        for name in incident.nodes if incident.status in SEVERITY_RANK else ():
            company[name] = min(company.get(name, len(nodes)), len(incident.nodes))

    def badness(row: NodeRow) -> tuple[float, ...]:
        loss = max((outlier.loss for outlier in found[row.node]), default=0)
        return STATUSES.index(row.status), company.get(row.node, 0), -round(loss, 2)

    ranked = sorted(rows.values(), key=badness)
    return Survey(
        incidents=incidents,
        nodes=ranked,
        outliers=[outlier for row in ranked for outlier in found[row.node]],
        types=types,
        stray_lines=list(stray_lines),
    )


def _judge(
    family: Family, declared: Sequence[NodeType], found: dict[str, list[Outlier]], rows: dict[str, NodeRow]
) -> TypeRow:
    """Adds the family's outliers to `found`, and what its type says of each node to `rows`."""
    for node, fit in family.members:
        slow, maybe_slow = rules.speed_outliers(node, fit, family)
        found[node.name] += (*rules.hardware_outliers(node, fit, family.declared), *slow)
        if declared and not family.declared and not closest_fit(installed(node), declared, Host()):
            found[node.name].append(rules.of_no_type(node))
        row = rows[node.name]
        row.type = family.node_type.name
        for gpu in row.gpus:
            gpu.maybe_slow = gpu.address in maybe_slow
        if family.node_type.devices and node.devices is None:
            row.undecided = row.undecided or "its version of lanewatch does not report cards and drives"
    own_rows = [rows[node.name] for node, _ in family.members]
    software = rules.count_versions(own_rows)
    unlike, devices = equipment_outliers(family)
    for part, counts in software.items():
        unlike += rules.software_outliers(own_rows, part, counts)
    for outlier in rules.load_outliers(family):
        # A GPU that is slow in a short launch is slow in a long one too.
        if not any(
            each.kind == "compute" and each.gpu in (None, outlier.gpu) for each in found[outlier.node]
        ):
            unlike.append(outlier)
    for outlier in unlike:
        found[outlier.node].append(outlier)
    lesser = (node for node, _ in family.members if any(each.kind in _LESSER for each in found[node.name]))
    return TypeRow(
        reference=family.node_type if family.declared else replace(family.node_type, devices=devices),
        nodes=len(family.members),
        software=software,
        declared=family.declared,
        lesser_types=list(_as_types(lesser)),
    )


def _as_types(nodes: Iterable[Node]) -> Iterator[NodeType]:
    """Only of nodes that find nothing wrong with themselves, but for their reference."""
    alike: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        sick = any(f.is_fault and f.kind != "unlike_reference" for f in node.findings)
        if not sick and any(gpu.model for gpu in node.gpus):
            devices = tuple(tuple((g.count, g.link) for g in groups) for groups in devices_of(node).values())
            alike[type_of(installed(node), None).name, node.machine, devices].append(node)
    for copies in sorted(alike.values(), key=len, reverse=True):
        node_type = type_of(installed(copies[0]), copies[0].machine)
        for group in node_type.gpus:
            gpus = [g for node in copies for g in node.gpus if (g.model, g.link) == (group.model, group.link)]
            group.bandwidth.update(usual_levels(gpus))
        names = filter(None, (short_name(node.hostname or node.name) for node in copies))
        yield replace(node_type, devices=devices_of(copies[0]), nodes=tuple(fold_names(names)))


def _status(row: NodeRow, outliers: list[Outlier]) -> Status:
    others: dict[Status, object] = {"outlier": outliers, "unread": row.unread, "unknown": row.undecided}
    faults = (finding.severity for finding in row.findings if finding.is_fault)
    return min((row.status, *faults, *filter(others.get, others)), key=STATUSES.index)


def _row(node: Node) -> NodeRow:
    """As the node sees itself."""
    return NodeRow(
        node=node.name,
        status=node.health,
        gpus=[_gpu_row(gpu, node.findings) for gpu in node.gpus],
        devices=node.devices or [],
        settings=node.settings,
        findings=sorted(node.findings, key=lambda finding: (-SEVERITY_RANK[finding.severity], finding.gpu)),
        undecided=node.doubt,
        unread=node.unread,
        last_answer_time=node.last_answer,
        simulated=node.simulated,
        page=node.page,
    )


def _shown_readings(gpu: Gpu, findings: list[OpenFinding]) -> dict[str, float]:
    """The best figure of a reading that has a finding may date from before the fault."""
    slow = {subject_of(slow_reading(f)) for f in findings if f.is_fault and f.gpu == gpu.address}
    if not slow:
        return gpu.best
    latest = {name: figure for record in gpu.probes for name, figure in record.readings.items()}
    return {name: latest[name] if subject_of(name) in slow else best for name, best in gpu.best.items()}


def _gpu_row(gpu: Gpu, findings: list[OpenFinding]) -> GpuRow:
    return GpuRow(
        address=gpu.address,
        model=gpu.model,
        uuid=gpu.uuid,
        link=gpu.link_name,
        software=gpu.software,
        readings=_shown_readings(gpu, findings),
        last_probe_time=gpu.probes[-1].time if gpu.probes else None,
        undecided=gpu.doubt,
        passive=gpu.passive,
    )
