"""A row of cells and remarks for each node, for the terminal and the page alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewatch.fleet.incidents import Incident, slow_reading, subject_of
from lanewatch.fleet.nodes import OpenFinding, link_of
from lanewatch.fleet.outliers import Outlier
from lanewatch.fleet.rows import GpuRow, NodeRow
from lanewatch.fleet.survey import Survey
from lanewatch.fleet.words import figure, some_of
from lanewatch.model.readings import DOWN, TABLE, UP
from lanewatch.pcie.ceiling import capacity
from lanewatch.units import format_duration, printable

# Each column of figures shows this reading, unless another of its subject is slow.
READING_COLUMNS = {"CPU->GPU": UP, "GPU->CPU": DOWN, "Memory": "memory_read", "Compute": "compute_fp32"}
FIGURE_COLUMNS = ("GPUs", *READING_COLUMNS, "Age")
# So many nodes with one fault are described by their incident, and not each again.
_CROWD = 4

_COLUMNS_OF_KINDS = {
    "gpu_missing": "GPUs",
    "lesser_link": "Link",
    "link_width_degraded": "Link",
    "link_speed_degraded": "Link",
}
_COLUMNS_OF_SUBJECTS = {subject_of(reading): column for column, reading in READING_COLUMNS.items()}


class Line(NamedTuple):
    row: NodeRow
    cells: dict[str, str]
    # The reading that each column of figures shows.
    readings: dict[str, str]
    # The columns whose figures are bad.
    marked: set[str]
    remarks: list[str]
    # There is something to say of it, here or in an incident.
    noteworthy: bool


def legend(shown: list[str]) -> str:
    return (
        "Figures are GB/s: the best probe of each node's slowest GPU, or the latest under a finding."
        + " Memory is its read bandwidth."
        + " Compute is FP32, in TFLOPS." * ("Compute" in shown)
        + " Age is that of its oldest probe." * ("Age" in shown)
    )


def lines(survey: Survey, incidents: Sequence[Incident], now: float | None) -> list[Line]:
    """`incidents` are those that stand above the table. `now` is given for a live source."""
    numbers = {each.reference.name: str(number) for number, each in enumerate(survey.types, start=1)}
    outliers = defaultdict(list)
    for outlier in survey.outliers:
        outliers[outlier.node].append(outlier)
    told = {
        (node, subject_of(each.reading) or each.status)
        for each in incidents
        if each.status == "unread" or (each.reading and len(each.nodes) >= _CROWD)
        for node in each.nodes
    }
    table = []
    for row in survey.nodes:
        slow, marked = _marks(row, outliers[row.node])
        readings = READING_COLUMNS | slow
        cells = _cells(row, numbers.get(row.type or "", ""), readings, now)
        remarks = list(_remarks(row, outliers[row.node]))
        untold = [printable(words) for words, subject in remarks if (row.node, subject) not in told]
        table.append(Line(row, cells, readings, marked, untold, bool(remarks)))
    return table


def columns(table: list[Line]) -> list[str]:
    return [name for name in table[0].cells if any(line.cells[name] for line in table)]


def cell(column: str, reading: str, gpus: Sequence[GpuRow]) -> str:
    """The slowest GPU's figure, with its reading's name unless the legend has that."""
    if not (figures := [gpu.readings[reading] for gpu in gpus if reading in gpu.readings]):
        return ""
    name = "" if reading == READING_COLUMNS[column] else f" {TABLE[reading].labels[0]}"
    return figure(reading, min(figures)) + name


def _cells(row: NodeRow, type_number: str, readings: dict[str, str], now: float | None) -> dict[str, str]:
    times = [gpu.last_probe_time for gpu in row.gpus if gpu.last_probe_time]
    links = {gpu.link for gpu in row.gpus if gpu.link}
    return {
        "Node": printable(row.node),
        "Status": row.status,
        "Type": type_number,
        "GPUs": "" if row.unread and not row.gpus else str(len(row.gpus)),
        "Link": ", ".join(sorted(links, key=lambda link: capacity(link_of(link)))),
        **{column: cell(column, reading, row.gpus) for column, reading in readings.items()},
        "Driver": printable(", ".join(sorted(row.versions("driver")))),
        "Age": format_duration(max(1, round(now - min(times)))) if now and times else "",
    }


def _marks(row: NodeRow, outliers: list[Outlier]) -> tuple[dict[str, str], set[str]]:
    """For each column, the slow reading of its gravest fault; and all columns whose figures are bad."""
    faults: list[Outlier | OpenFinding] = [*outliers]
    faults += (f for f in row.findings if f.is_fault and not f.device_class)
    slow: dict[str, str] = {}
    for reading in filter(None, map(slow_reading, faults)):
        if column := _COLUMNS_OF_SUBJECTS.get(subject_of(reading)):
            slow.setdefault(column, reading)
    return slow, {*slow, *(_COLUMNS_OF_KINDS[f.kind] for f in faults if f.kind in _COLUMNS_OF_KINDS)}


def _remarks(row: NodeRow, outliers: list[Outlier]) -> Iterator[tuple[str, str | None]]:
    """Each with its subject, if it is about the whole node, so that an incident can speak for it."""
    if row.unread:
        yield f"Could not be read: {row.unread}.", "unread"
    yield from (
        (outlier.summary, None if outlier.gpu else subject_of(outlier.reading)) for outlier in outliers
    )
    # A fault of the whole node opens the same finding on every GPU.
    findings = defaultdict(list)
    for finding in row.findings:
        findings[finding.severity, finding.kind, finding.reading, finding.device_class].append(finding)
    for (severity, kind, reading, _), (first, *others) in findings.items():
        more = f" (and {len(others)} more)" if others else ""
        subject = subject_of(reading) if 1 + len(others) == len(row.gpus) else None
        yield f"{first.about}{more}: {severity} {kind}: {first.bare_summary}", subject
    if row.undecided:
        yield f"Could not tell: {row.undecided}.", None
    doubts = defaultdict(list)
    for gpu in row.gpus:
        if gpu.undecided and not row.unread:
            doubts[gpu.undecided].append(gpu.address)
    for why, addresses in doubts.items():
        yield f"Could not tell about {some_of(addresses, 2)}: {why}.", None
