"""Which GPU is slow, since when and why. No panel grows with the fleet."""

from functools import partial

from deploy.grafana import common
from deploy.grafana.common import (
    COMPUTE,
    COMPUTE_READINGS,
    DIRECTIONS,
    FINDINGS,
    GPU,
    JOB,
    LAST_PROBE,
    LAST_READING,
    NODE,
    RATE,
    share,
    width,
)
from deploy.grafana.panels import (
    Json,
    Series,
    bars,
    count,
    dashboard,
    fixed,
    lines,
    nodes_of,
    table,
    thresholds,
    variable,
)

_SCOPE = f'{JOB}, instance=~"$node"'
_GPUS = f"gpu:lanewatch:info{{{_SCOPE}}}"
# A join on the labels that these queries know would fail if two nodes had one name. So it names the others.
_SAME_GPU = "ignoring (reading, vendor, model, exported_model, driver, kernel, link_capability)"
_MEMORY = f"lanewatch_lowest_memory_bytes_per_second{{{_SCOPE}}}"
_NODE_FINDINGS = f"node:lanewatch_finding:since_timestamp_seconds{{{_SCOPE}}}"
_AGE = f"time() - {LAST_PROBE}{{{_SCOPE}}}"
# The node's own findings are no GPU's.
_OF_GPUS = f'{_SCOPE}, pci_address!="node"'
_CRITICAL = f'group by ({GPU}) ({FINDINGS}{{{_OF_GPUS}, severity="critical"}})'
_UNWELL = (
    f'group by ({GPU}) ({FINDINGS}{{{_OF_GPUS}, severity!="info"}} '
    f'or ALERTS{{{_SCOPE}, alertname="LanewatchSlowerThanPeers", alertstate="firing"}})'
)
_MEASURED = f"{_AGE} <= 3 * 86400"
_IN_DOUBT = f'lanewatch_gpu_health{{{_SCOPE}, health=~"critical|warning|suspect|unknown"}}'
# It starts from a recorded series, as the findings are too: without the rules, nothing may count as healthy.
_WITH_EVIDENCE = (
    f"{_GPUS} and on ({GPU}) {_MEASURED} unless on ({GPU}) {_IN_DOUBT} "
    f"unless on ({NODE}) node:lanewatch_problem:info{{{_SCOPE}}}"
)
_count = partial(count, among=f"{common.AGENTS}{{{_SCOPE}}}")

_COUNTS = (
    _count("GPUs", "Those of unreachable nodes too.", _GPUS, "text"),
    _count(
        "Healthy",
        "Measured within 3 days, with no warning or suspicion, by an agent that is in no trouble.",
        f"{_WITH_EVIDENCE} unless on ({GPU}) {_UNWELL}",
        "green",
    ),
    _count("Critical", "GPUs with a critical finding.", _CRITICAL, "red"),
    _count(
        "Warning",
        "GPUs with a warning, or slower than their peers.",
        f"{_UNWELL} unless {_CRITICAL}",
        "orange",
    ),
    _count(
        "Unknown",
        "The rest: not measured within 3 days, under suspicion, or its agent is silent or in trouble.",
        f"{_GPUS} unless ({_WITH_EVIDENCE}) unless on ({GPU}) {_UNWELL}",
        "yellow",
    ),
    _count(
        "Agents down",
        "The node is on, or should be, but its agent does not answer.",
        f'ALERTS{{{_SCOPE}, alertname="LanewatchAgentDown", alertstate="firing"}}',
        "red",
    ),
    _count(
        "Unreachable nodes",
        "Switched off, or their agent is down.",
        f"node:lanewatch_silent:info{{{_SCOPE}}}",
        "yellow",
    ),
    _count(
        "Simulated nodes",
        "Agents that play a recording or probe a CPU. Their figures are not a real GPU's.",
        f'lanewatch_agent_info{{{_SCOPE}, source!="gpu"}}',
        "purple",
    ),
)


def _findings_by_symptom() -> Json:
    group = "severity, symptom"
    nodes = f"count by ({group}) (group without (kind) ({_NODE_FINDINGS}))"
    return table(
        "Findings by symptom",
        "Every open finding counts here. The rarest symptom is first, so that a rollout cannot bury it.",
        common.SEVERITY_COLUMN | {"symptom": ("Symptom", {})},
        [
            Series("Nodes", f"sort({nodes})", width(70)),
            Series("Findings", f"count by ({group}) ({FINDINGS}{{{_SCOPE}}})", width(85)),
            Series("First seen", f"min by ({group}) ({_NODE_FINDINGS}) * 1000", common.SINCE),
        ],
        empty="None reported",
    )


def _open_findings() -> Json:
    group = "symptom, severity"
    rollout = f"on ({NODE}, symptom) node:lanewatch_degraded_together:info{{{_SCOPE}}}"
    nodes = (
        f"topk by ({group}) (2, {_NODE_FINDINGS} and {rollout}) "
        f"or topk by ({group}) (20, {_NODE_FINDINGS} unless {rollout})"
    )
    return common.open_findings(
        "Open findings",
        "A node has one row for each symptom, however many of its GPUs have it. "
        "A rollout is shown by 2 of its nodes, and any other symptom by up to 20.",
        f"{FINDINGS}{{{_SCOPE}}}",
        _SCOPE,
        common.NODE_COLUMN | common.GPU_COLUMN,
        pick=f"topk by ({NODE}, {group}) (1, {{}} and on ({NODE}, {group}) ({nodes}))",
    )


_DEVICE_FINDINGS = common.open_findings(
    "Network cards and drives: open findings",
    "Up to 20 of each kind.",
    f"{common.DEVICE_FINDINGS}{{{_SCOPE}}}",
    _SCOPE,
    common.NODE_COLUMN | common.DEVICE_COLUMNS,
    pick="topk by (kind, severity) (20, {})",
)

_AGENTS_IN_TROUBLE = table(
    "Agents in trouble",
    "Up to 50 agents that are down, find no GPU or have a problem of their own.",
    common.NODE_COLUMN | {"alertname": ("Alert", {}), "component": ("Part", {})},
    [],
    hidden=[
        Series(
            "Agents",
            f'topk(50, ALERTS{{{_SCOPE}, alertstate="firing", '
            'alertname=~"Lanewatch(AgentDown|AgentProblem|NoGpus)"})',
        )
    ],
    empty="None reported",
)


def _worst_of(scope: str) -> str:
    return f"bottomk(25, gpu:lanewatch_lowest_share:ratio{{{scope}}})"


def _worst_gpus() -> Json:
    # Reading a series for every GPU is what a query costs. So only the variable ranks them all.
    scope = f'{JOB}, instance=~"$worst"'
    worst, gpus = _worst_of(scope), f"gpu:lanewatch:info{{{scope}}}"
    memory = f"lanewatch_lowest_memory_bytes_per_second{{{scope}}}"

    def column(name: str, expression: str, style: Json) -> Series:
        return Series(name, f"max by ({GPU}) ({expression} and on ({GPU}) {worst})", style)

    columns = []
    for direction, name in DIRECTIONS.items():
        of = f'{{{scope}, reading="{direction}"}}'
        columns += [
            column(name, f"{LAST_READING}{of}", RATE | width(95)),
            column(f"{name}/ceiling", f"lanewatch_ceiling_share_ratio{of}", share(0.45, 0.6)),
            column(f"{name}/baseline", f"lanewatch_baseline_share_ratio{of}", share(0.6, 0.9) | width(160)),
        ]
    rated = f"lanewatch_memory_rated_bytes_per_second{{{scope}}}"
    of_peak = f"max by ({GPU}) (({memory} and on ({GPU}) {worst}) / {_SAME_GPU} group_left {rated})"
    columns += [
        column("Memory", memory, common.MEMORY_RATE | width(95)),
        Series("Memory of peak", of_peak, share(0.6, 0.7) | width(135)),
    ]
    return table(
        "Worst GPUs, by their last good reading",
        "The 25 with the lowest share of their link's ceiling, their own baseline or their peers' median. "
        "Memory is the least of read, write and copy. Compute counts too, and has a table of its own.",
        common.NODE_COLUMN | common.GPU_COLUMN | {"driver": ("Driver", width(110))},
        [
            Series(
                "Lowest",
                f"sort(max by ({GPU}, driver) ({gpus} * on ({GPU}) group_left {worst}))",
                share(0.45, 0.6) | width(80),
            ),
            *columns,
            column("Age", f"time() - {LAST_PROBE}{{{scope}}}", common.AGE | width(90)),
        ],
    )


def _history(direction: str) -> tuple[Json, Json]:
    of = f'{{{JOB}, reading="{direction}"}}'
    about = "Of all GPUs in the job, whichever nodes are chosen, by their last good reading."
    ceiling = [
        Series("{{model}} {{link_capability}} median", f"peers:lanewatch_ceiling_share:median{of}"),
        Series("worst", f"min(job:lanewatch_ceiling_share:min{of})", fixed("red")),
    ]
    baseline = [
        Series("median of job {{job}}", f"job:lanewatch_baseline_share:median{of}"),
        Series("worst, if under 95%", f"min(job:lanewatch_low_baseline_share:min{of})", fixed("red")),
    ]
    return (
        lines(f"{DIRECTIONS[direction]}, share of ceiling", about, "percentunit", ceiling),
        lines(f"{DIRECTIONS[direction]}, share of baseline", about, "percentunit", baseline),
    )


_MEMORY_HISTORY = (
    lines(
        "Memory bandwidth",
        "The median of each model in the job. A GPU counts by the least of its read, write and copy.",
        "Bps",
        [Series("{{model}} median", f"peers:lanewatch_memory_bytes_per_second:median{{{JOB}}}")],
    ),
    lines(
        "Memory, worst share of peers",
        "The job's slowest GPU against the median of its model, while it is under 93%.",
        "percentunit",
        [Series("worst", f'min(job:lanewatch_low_peer_share:min{{{JOB}, reading="memory"}})', fixed("red"))],
        noValue="None reported",
    ),
)


_COMPUTE_HISTORY = lines(
    "Compute speed",
    "The median of each model in the job.",
    "flops",
    [
        Series(f"{{{{model}}}} {name}", f'peers:{COMPUTE}:median{{{JOB}, reading="{reading}"}}')
        for reading, name in COMPUTE_READINGS.items()
    ],
)
_SLOW_IN_COMPUTE = table(
    "Compute, furthest behind peers",
    "Up to 25 readings under 87% of their model's median. A model needs five GPUs to be compared.",
    common.NODE_COLUMN | common.GPU_COLUMN | {"reading": ("Reading", {})},
    [
        Series(
            "Share",
            f'sort(bottomk(25, gpu:lanewatch_low_peer_share:ratio{{{_SCOPE}, reading=~"compute_.*"}}))',
            share(0.6, 0.84),
        )
    ],
    empty="None reported",
)


def _hottest_gpus() -> Json:
    hottest = f"topk(10, lanewatch_temperature_celsius{{{_SCOPE}}})"

    def column(name: str, metric: str, unit: str) -> Series:
        figures = f"lanewatch_{metric}{{{_SCOPE}}} and on ({GPU}) {hottest}"
        return Series(name, f"max by ({GPU}) ({figures})", {"unit": unit})

    return table(
        "Hottest GPUs",
        "The 10 hottest when their driver was last read. The margin is to the point where a GPU slows down.",
        common.NODE_COLUMN | common.GPU_COLUMN,
        [
            Series("Temperature", f"sort_desc(max by ({GPU}) ({hottest}))", {"unit": "celsius"}),
            column("Margin", "temperature_margin_celsius", "celsius"),
            column("Core clock", "core_clock_hertz", "hertz"),
            column("Power", "power_watts", "watt"),
            column("Power limit", "power_limit_watts", "watt"),
        ],
    )


def _by_driver() -> Json:
    total = f"count by (model, driver) ({_GPUS})"
    readings = {name: f'{LAST_READING}{{{_SCOPE}, reading="{each}"}}' for each, name in DIRECTIONS.items()}
    others = {"Memory": _MEMORY, "FP32": f'{COMPUTE}{{{_SCOPE}, reading="compute_fp32"}}'}
    styles = {"Memory": common.MEMORY_RATE, "FP32": common.FLOPS}
    medians = (
        Series(
            f"{name} median",
            f"quantile by (model, driver) (0.5, {figures} * {_SAME_GPU} group_left (model, driver) {_GPUS})",
            styles.get(name, RATE),
        )
        for name, figures in (readings | others).items()
    )
    degraded = f"count by (model, driver) ({_GPUS} and on ({GPU}) {_UNWELL}) or 0 * {total}"
    return table(
        "By driver",
        "The driver of each GPU's last probe, and the median of their last good readings.",
        {"model": ("Model", {}), "driver": ("Driver", width(110))},
        [
            Series("GPUs", f"sort_desc({total})", width(70)),
            Series("Degraded", degraded, common.COLOURED | thresholds("text", (1, "orange")) | width(90)),
            *medians,
        ],
    )


_FINDINGS_HISTORY = lines(
    "Findings over time",
    "Warnings and critical findings in the job, whichever nodes are chosen.",
    "none",
    [Series("{{symptom}}", f'sum by (symptom) (job:lanewatch_findings:count{{{JOB}, severity!="info"}})')],
    decimals=0,
    noValue="None reported",
)
_COVERAGE = bars(
    "GPUs measured within",
    "A busy GPU is not probed, so on a full cluster most readings are hours or days old.",
    [
        Series(name, f"(count({_AGE} <= {seconds}) or vector(0)) / count({_GPUS})")
        for name, seconds in (("15 minutes", 900), ("6 hours", 21600), ("1 day", 86400), ("3 days", 259200))
    ],
    unit="percentunit",
    decimals=0,
    max=1,
)
_SKIPS = bars(
    "GPUs being skipped, and why",
    "By the outcome of the latest attempt to probe.",
    [Series("{{reason}}", f"sort_desc(count by (reason) (lanewatch_probe_skipped{{{_SCOPE}}}))")],
    noValue="None reported",
    # Without a display name, a lone bar is not labelled.
    displayName="${__field.labels.reason}",
)

FLEET = dashboard(
    "fleet",
    "24h",
    [
        variable("node", "instance", f"lanewatch_agent_info{{{JOB}}}", several=True),
        nodes_of("worst", _worst_of(_SCOPE)),
    ],
    [
        (3, _COUNTS),
        (6, [_findings_by_symptom(), _FINDINGS_HISTORY]),
        (9, [_open_findings()]),
        (6, [_by_driver()]),
        (5, [_DEVICE_FINDINGS]),
        (7, [panel for direction in DIRECTIONS for panel in _history(direction)]),
        (7, _MEMORY_HISTORY),
        (7, [_COMPUTE_HISTORY, _SLOW_IN_COMPUTE]),
        (9, [_worst_gpus()]),
        (9, [_hottest_gpus()]),
        (6, [_COVERAGE, _SKIPS, _AGENTS_IN_TROUBLE]),
    ],
)
