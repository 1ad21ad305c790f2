"""Recovers single probes from Prometheus, for each side of a comparison.

Prometheus holds a probe once for every scrape until the next one. A point counts only where the time of the
last probe has moved, so that a GPU which was probed once does not pass for one probed a hundred times.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewatch.errors import UserError
from lanewatch.fleet.expected import Expected
from lanewatch.fleet.nodes import Gpu, Node, OpenFinding
from lanewatch.fleet.prometheus import LOOK_BACK, Prometheus, Series, any_of, quoted
from lanewatch.fleet.scrape import finding_of, reading_of, record_of
from lanewatch.fleet.shortfall import LEVEL_PROBES
from lanewatch.fleet.sides import Version
from lanewatch.model.record import COMPUTE_READINGS, ProbeRecord
from lanewatch.units import DAY, HOUR, MINUTE, format_duration, format_time, printable

# As many as `check --thorough` takes.
PROBES_A_SIDE = 30

_INFO, _TIME, _BUSY = (
    "lanewatch_gpu_info",
    "lanewatch_probe_last_success_timestamp_seconds",
    "lanewatch_host_busy_ratio",
)
_BESIDE_JOB = "lanewatch_probe_beside_job"
_RATES = (
    "lanewatch_transfer_bytes_per_second",
    "lanewatch_memory_bytes_per_second",
    "lanewatch_compute_operations_per_second",
)
# With one of these, a GPU gives no probe, and so never reports a new version.
_SILENCING_KINDS = ("probe_failing", "gpu_unresponsive", "gpu_missing")
_METRIC = "lanewatch_metric"
_NODES_A_QUERY = 25
# A reading is exported for 15 minutes by default, so this step misses no lone probe.
_LONGEST_STEP = 10 * MINUTE

GPU_LABELS = "instance, pci_address"

GpuKey = tuple[str, str]
# Each GPU's probes, by their time.
Probes = dict[GpuKey, dict[float, ProbeRecord]]


class _Search(NamedTuple):
    """Goes from `origin` toward `limit`, which may be earlier or later."""

    origin: float
    limit: float
    version: Version | None = None

    @property
    def span(self) -> tuple[float, float]:
        return min(self.origin, self.limit), max(self.origin, self.limit)

    @property
    def matcher(self) -> str:
        return f"{self.version.part}=~{quoted(self.version.pattern)}" if self.version else ""

    def slices(self) -> Iterator[tuple[float, float, float]]:
        """A start, an end and a step. Short and fine ones come first, as most searches end early."""
        whole, done, length = abs(self.limit - self.origin), 0.0, 2 * MINUTE
        sign = 1 if self.limit > self.origin else -1
        while done < whole:
            step = min(length / 120, _LONGEST_STEP)
            start, end = sorted((self.origin + sign * done, self.origin + sign * min(done + length, whole)))
            # Prometheus counts steps from the start, and the newest point must not be lost.
            yield end - step * math.ceil((end - start) / step), end, step
            done, length = done + length, min(4 * length, 2 * DAY)


def gpu_key(series: Series) -> GpuKey:
    return series.metric.get("instance", ""), series.metric.get("pci_address", "")


def read_sides(
    prometheus: Prometheus, expected: Expected, before: Version | float, after: Version | float, now: float
) -> tuple[list[Node], list[Node]]:
    if isinstance(before, Version) and isinstance(after, Version):
        overlap = any(re.fullmatch(a.pattern, b.start) for a, b in ((before, after), (after, before)))
        if before.part == after.part and overlap:
            raise UserError(f"{before} and {after} can be the same version; write both in full")
    elif not isinstance(before, Version) and not isinstance(after, Version) and before > after:
        raise UserError("--before must be the earlier time")
    earliest = now - LOOK_BACK
    first = (
        _Search(now, earliest, before) if isinstance(before, Version) else _Search(before, before - LOOK_BACK)
    )
    if isinstance(after, Version):
        last = _Search(now, earliest, after)
    else:
        last = _Search(after, min(now, after + LOOK_BACK))
    candidates = set(filter(expected.wants, _nodes_of(prometheus, first)))
    names = sorted(candidates & _nodes_of(prometheus, last))
    earlier, later = _collect(prometheus, names, first), _collect(prometheus, names, last)
    _drop_inherited_levels(later)
    if not isinstance(after, Version):
        # Where no probe follows the time, as with "now", the last one before it stands for it.
        waiting = sorted({instance for instance, _ in earlier.keys() - later.keys()})
        back = _Search(after, after - LOOK_BACK if isinstance(before, Version) else before)
        _drop_inherited_levels(latest := _collect(prometheus, waiting, back, most=LEVEL_PROBES))
        later = {key: _nearest(probes, after, 1) for key, probes in latest.items()} | later
    for key, probes in later.items():
        # A probe can fit both sides, as with an old driver and a new kernel. It is then of the later one.
        earlier[key] = {time: record for time, record in earlier.get(key, {}).items() if time not in probes}
    simulated = prometheus.selector("lanewatch_agent_info", 'source!="gpu"')
    stand_ins = set(prometheus.label_values("instance", simulated, *first.span))
    # A GPU with no probe on one side is on both, so that it counts as not compared and not as gone.
    keys = earlier.keys() | later.keys()
    sides = [_as_nodes(probes, keys, stand_ins) for probes in (earlier, later)]
    rollout = _rollout(earlier, later)
    for instance, finding in _findings_since(prometheus, earlier, rollout, candidates - set(names)):
        for nodes in sides:
            nodes.setdefault(instance, Node(name=printable(instance)))
        sides[1][instance].findings.append(finding)
    for instance in sorted(
        _silent_since(prometheus, rollout, now) & candidates - {name for name, _ in later}
    ):
        why = "its agent has not answered Prometheus since the change"
        sides[1].setdefault(instance, Node(name=printable(instance))).unread = why
    earlier_nodes, later_nodes = (
        expected.select(nodes.values(), "Prometheus does not have it on both sides") for nodes in sides
    )
    return earlier_nodes, later_nodes


def _drop_inherited_levels(later: Probes) -> None:
    """Compute is exported as the best of the last few probes, so at first it still shows the past."""
    for probes in later.values():
        for time in sorted(probes)[: LEVEL_PROBES - 1]:
            for reading in COMPUTE_READINGS:
                probes[time].readings.pop(reading, None)


def _rollout(earlier: Probes, later: Probes) -> tuple[float, float]:
    """The time in which trouble may have come with the change."""
    start = min((max(earlier[key]) for key in later if earlier[key]), default=math.inf) - HOUR
    return start, max((max(probes) for probes in later.values()), default=0) + HOUR


def _silent_since(prometheus: Prometheus, rollout: tuple[float, float], now: float) -> set[str]:
    """The nodes that went down in that time, and are down still. A canary may not survive its reboot."""
    start, end = rollout
    if start >= now:
        return set()
    agents = prometheus.selector("lanewatch_agent_info")

    def heard_since(time: float) -> str:
        return f"on (job, instance) last_over_time({agents}[{max(math.ceil(now - time), 1)}s])"

    down = f"{prometheus.selector('up')} == 0 and {heard_since(start)} unless {heard_since(end)}"
    return {series.metric.get("instance", "") for series in prometheus.query(down)}


def _findings_since(
    prometheus: Prometheus, earlier: Probes, rollout: tuple[float, float], only_before: set[str]
) -> Iterator[tuple[str, OpenFinding]]:
    """Those still open that began with the change. A GPU that it broke has no later probe to show that.

    Where it broke every GPU, the node looks unchanged, and only the time of its findings gives it away.
    """
    start, end = rollout
    labels = f"{GPU_LABELS}, kind, severity"
    began = f"max by ({labels}) ({prometheus.selector('lanewatch_finding_since_timestamp_seconds')})"
    words = f"group by ({labels}, summary) ({prometheus.selector('lanewatch_finding_info')})"
    for series in prometheus.query(f"{began} * on ({labels}) group_right () {words}"):
        key, finding, since = gpu_key(series), finding_of(series.metric), series.value[1]
        silenced = key[0] in only_before and finding.kind in _SILENCING_KINDS and start < since
        if (silenced or (earlier.get(key) and max(earlier[key]) < since)) and since <= end:
            yield key[0], finding


def _nodes_of(prometheus: Prometheus, search: _Search) -> set[str]:
    start, end = search.span
    start -= 5 * MINUTE
    if names := prometheus.label_values("instance", prometheus.selector(_INFO, search.matcher), start, end):
        return set(names)
    if not search.version:
        period = f"from {format_time(start)} to {format_time(end)}"
        raise prometheus.error(
            f"it has no series {prometheus.selector(_INFO)} {period}; did it scrape the agents then?"
        )
    known = prometheus.label_values(search.version.part, prometheus.selector(_INFO), start, end)
    raise prometheus.error(
        f"it has no series {_INFO} with {search.version} in the last {format_duration(LOOK_BACK)}; "
        + (f"it knows {', '.join(known[:20])}" if known else "does it scrape the agents?")
    )


def _collect(
    prometheus: Prometheus, names: Sequence[str], search: _Search, most: int = PROBES_A_SIDE
) -> Probes:
    """Each GPU's probes nearest to the search's origin."""
    found: Probes = {}
    start, end = search.span
    for offset in range(0, len(names), _NODES_A_QUERY):
        batch: Probes = defaultdict(dict)
        pending = names[offset : offset + _NODES_A_QUERY]
        for first, last, step in search.slices():
            answer = prometheus.query_range(_query(prometheus, pending, search, step), first, last, step)
            for key, record in _records(prometheus, answer):
                # An agent's clock may differ from ours, so a version's probes are not judged by their time.
                if search.version or start < record.time <= end:
                    if record.readings:
                        batch[key][record.time] = record
                else:
                    batch.setdefault(key, {})
            short = {instance for (instance, _), probes in batch.items() if len(probes) < most}
            seen = {instance for instance, _ in batch}
            if not (pending := [name for name in pending if name in short or name not in seen]):
                break
        found |= {key: _nearest(probes, search.origin, most) for key, probes in batch.items() if probes}
    return found


def _nearest(probes: dict[float, ProbeRecord], origin: float, most: int) -> dict[float, ProbeRecord]:
    """Only those with the software of the nearest, so that an earlier or later change stays out."""
    ranked = sorted(probes.values(), key=lambda record: abs(record.time - origin))
    return {record.time: record for record in ranked[:most] if record.software == ranked[0].software}


def _query(prometheus: Prometheus, names: Sequence[str], search: _Search, step: float) -> str:
    nodes = any_of(names)
    # Google's service matches a metric's name only exactly. `or` ignores names, so each goes into a label.
    figures = " or ".join(
        f'label_replace({prometheus.selector(name, nodes)}, "{_METRIC}", "{name}", "", "")'
        for name in (_INFO, _TIME, _BUSY, _BESIDE_JOB, *_RATES)
    )
    times = prometheus.selector(_TIME, nodes)
    moved = f"({times} unless {times} == {times} offset {round(step * 1000)}ms)"
    info = prometheus.selector(_INFO, nodes, search.matcher)
    return f"({figures}) and on ({GPU_LABELS}) ({moved} and on ({GPU_LABELS}) {info})"


def _records(prometheus: Prometheus, answer: list[Series]) -> Iterator[tuple[GpuKey, ProbeRecord]]:
    labels: dict[tuple[GpuKey, float], dict[str, str]] = {}
    figures: dict[tuple[GpuKey, float], dict[str, float]] = defaultdict(dict)
    for series in answer:
        key, name = gpu_key(series), series.metric.get(_METRIC, "")
        field = reading_of(series.metric) if name in _RATES else name
        for moment, figure in series.values:
            if name != _INFO:
                figures[key, moment][field] = figure
            elif labels.setdefault((key, moment), series.metric).get("uuid") != series.metric.get("uuid"):
                raise prometheus.two_clusters(*key)
    for (key, moment), info in labels.items():
        readings = figures[key, moment]
        busy, time = readings.pop(_BUSY, None), readings.pop(_TIME, moment)
        beside_job = bool(readings.pop(_BESIDE_JOB, False))
        record = record_of(info, time, {name: rate for name, rate in readings.items() if math.isfinite(rate)})
        record.host_busy_ratio, record.beside_job = busy, beside_job
        yield key, record


def _as_nodes(probes: Probes, keys: set[GpuKey], stand_ins: set[str]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for instance, address in sorted(keys):
        node = nodes.setdefault(instance, Node(name=printable(instance), simulated=instance in stand_ins))
        node.gpus.append(Gpu(address=address, probes=list(probes.get((instance, address), {}).values())))
    return nodes
