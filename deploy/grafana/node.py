"""One node's GPUs over time. Only the findings need the recording rules."""

from deploy.grafana import common
from deploy.grafana.common import (
    COMPUTE,
    COMPUTE_READINGS,
    DIRECTIONS,
    JOB,
    LAST_PROBE,
    LAST_READING,
    RATE,
    share,
    width,
)
from deploy.grafana.panels import SOURCE, Json, Series, dashboard, fixed, lines, table, thresholds, variable

_NODE = f'{JOB}, instance="$node"'
_SCOPE = f'{_NODE}, pci_address=~"$gpu"'
_INFO = f"lanewatch_gpu_info{{{_SCOPE}}}"
_SOFTWARE = "driver, kernel, vbios, bios"
_BESIDE_JOB = f"lanewatch_probe_beside_job{{{_SCOPE}}}"
_EACH = "{{pci_address}}"
_ERROR_COUNT = {"decimals": 0} | common.COLOURED | thresholds("text", (1, "yellow"))


def _reference(name: str, expression: str, dash: list[int], colour: str) -> Series:
    style = {
        "custom.lineStyle": {"fill": "dash", "dash": dash},
        "custom.lineWidth": 1,
        "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False},
    }
    return Series(f"{_EACH} {name}", expression, style | fixed(colour))


def _beside_a_job(direction: str) -> Series:
    figures = f'lanewatch_transfer_bytes_per_second{{{_SCOPE}, direction="{direction}", mode="pinned"}}'
    dots = {"custom.drawStyle": "points", "custom.showPoints": "always", "custom.pointSize": 6}
    return Series(
        f"{_EACH} beside a job", f"{figures} and on (pci_address) {_BESIDE_JOB}", dots | fixed("orange")
    )


def _against_references(reading: str, title: str, peak: str, peak_metric: str) -> Json:
    of = f'{{{_SCOPE}, reading="{reading}"}}'
    dots = [_beside_a_job(reading)] if reading in DIRECTIONS else []
    return lines(
        f"{title} (dashed: baseline; dotted: {peak})",
        "The level that recent probes show. It stays flat while the GPU is not probed."
        + (" Orange dots were measured beside a job, whose own traffic can lower them." if dots else ""),
        "Bps",
        [
            Series(_EACH, f"{LAST_READING}{of}"),
            _reference("baseline", f"lanewatch_baseline_bytes_per_second{of}", [10, 10], "text"),
            _reference(peak, f"{peak_metric}{{{_SCOPE}}}", [2, 4], "purple"),
            *dots,
        ],
    )


def _latency(direction: str) -> Json:
    figures = f'lanewatch_transfer_latency_seconds{{{_SCOPE}, direction="{direction}"}}'
    return lines(
        f"{DIRECTIONS[direction]} latency",
        "How long a 32 KiB transfer was queued, and how long it ran. There are gaps while the GPU is busy.",
        "s",
        [Series(f"{_EACH} {{{{phase}}}}", f"last_over_time({figures}[$__rate_interval])")],
    )


def _compute(reading: str) -> Json:
    of = f'{{{_SCOPE}, reading="{reading}"}}'
    return lines(
        f"{COMPUTE_READINGS[reading]} speed (dashed: baseline)",
        "The level that recent probes show. It stays flat while the GPU is not probed.",
        "flops",
        [
            Series(_EACH, f"{COMPUTE}{of}"),
            _reference("baseline", f"lanewatch_compute_baseline_operations_per_second{of}", [10, 10], "text"),
        ],
    )


def _against_a_limit(title: str, about: str, unit: str, metric: str, limit: str, expression: str) -> Json:
    figures = Series(_EACH, f"lanewatch_{metric}{{{_SCOPE}}}")
    return lines(
        f"{title} (dotted: {limit})", about, unit, [figures, _reference(limit, expression, [2, 4], "purple")]
    )


_UNDER_LOAD = (
    _against_a_limit(
        "Core clock",
        "It drops at idle, which is healthy. The driver is read every 5 to 15 minutes, also under a job.",
        "hertz",
        "core_clock_hertz",
        "highest",
        f"lanewatch_core_clock_max_hertz{{{_SCOPE}}}",
    ),
    _against_a_limit(
        "Power",
        "A busy GPU often sits at its limit. Look for a limit below the others'.",
        "watt",
        "power_watts",
        "limit",
        f"lanewatch_power_limit_watts{{{_SCOPE}}}",
    ),
    _against_a_limit(
        "Temperature",
        "At the dotted line, the GPU lowers its clock.",
        "celsius",
        "temperature_celsius",
        "slows down",
        f"lanewatch_temperature_celsius{{{_SCOPE}}} + lanewatch_temperature_margin_celsius{{{_SCOPE}}}",
    ),
    lines(
        "Time with a lowered clock",
        "The share of the last hour, by reason. Only NVIDIA's driver counts it.",
        "percentunit",
        [Series(f"{_EACH} {{{{reason}}}}", f"rate(lanewatch_throttled_seconds_total{{{_SCOPE}}}[1h]) > 0")],
        noValue="None counted",
    ),
)


def _devices() -> Json:
    def of(name: str) -> str:
        return f"lanewatch_device_{name}{{{_NODE}}}"

    narrowest = f"min by (pci_address) ({of('link_width_lanes')} / {of('link_max_width_lanes')})"
    errors = f"sum by (pci_address) (increase({of('link_errors_total')}[$__range]))"
    labels = {
        "health": "Health",
        "names": "Names",
        "slot": "Slot",
        "link": "Link",
        "link_capability": "Supported",
    }
    return table(
        "Network cards and drives: links",
        "Their PCIe paths, by the narrowest hop. For the ports' own counters, see node_exporter.",
        common.DEVICE_COLUMNS
        | {"pci_address": ("Address", width(120))}
        | {label: (heading, {}) for label, heading in labels.items()},
        [Series("Width in use", narrowest, share(0.5, 1)), Series("Errors in range", errors, _ERROR_COUNT)],
        hidden=[Series("Device", of("info"))],
        empty="None reported",
    )


def _a_minute(counter: str) -> str:
    """The driver's counters are read only every few minutes, so a shorter window would show spikes."""
    return f"rate(lanewatch_{counter}{{{_SCOPE}}}[30m]) * 60 > 0"


def _per_gpu(name: str, expression: str, style: Json) -> Series:
    return Series(name, f"max by (pci_address) ({expression})", style)


_GPUS = table(
    "GPUs, by their last good reading",
    "A source other than gpu means that the figures are not a real GPU's.",
    common.GPU_COLUMN
    | {
        "health": ("Health", common.BY_SEVERITY | fixed("text")),
        "model": ("Model", {}),
        "source": ("Source", width(75)),
        "link_capability": ("Best link", width(95)),
        "driver": ("Driver", {}),
        "kernel": ("Kernel", {}),
        "reason": ("Skipped", {}),
    },
    [
        *(
            _per_gpu(name, f'{LAST_READING}{{{_SCOPE}, reading="{direction}"}}', RATE | width(110))
            for direction, name in DIRECTIONS.items()
        ),
        _per_gpu(
            "Memory", f'{LAST_READING}{{{_SCOPE}, reading="memory_copy"}}', common.MEMORY_RATE | width(110)
        ),
        _per_gpu("Age", f"time() - {LAST_PROBE}{{{_SCOPE}}}", common.AGE | width(90)),
        _per_gpu(
            "Beside a job", _BESIDE_JOB, {"mappings": [{"type": "value", "options": {"1": {"text": "yes"}}}]}
        ),
        _per_gpu(
            "Baseline learned",
            f"lanewatch_baseline_progress_ratio{{{_SCOPE}}}",
            {"unit": "percentunit", "decimals": 0},
        ),
    ],
    hidden=[
        Series("GPU", f"{_INFO} * on () group_left (source) topk(1, lanewatch_agent_info{{{_NODE}}})"),
        Series("Health", f"max by (pci_address, health) (lanewatch_gpu_health{{{_SCOPE}}})"),
        Series("Skipped", f"max by (pci_address, reason) (lanewatch_probe_skipped{{{_SCOPE}}})"),
    ],
)

_LANES, _MAX_LANES, _SPEED, _MAX_SPEED, _ERRORS = (
    f"lanewatch_link_{name}{{{_SCOPE}}}"
    for name in (
        "width_lanes",
        "max_width_lanes",
        "speed_transfers_per_second",
        "max_speed_transfers_per_second",
        "errors_total",
    )
)
_HOPS = table(
    "Links",
    "Every hop from the root port down, narrowed ones first. Speed drops at idle, which is healthy.",
    common.GPU_COLUMN | {"hop": ("Hop", width(240))},
    [
        Series(name, f"sort(sum by (pci_address, hop) ({expression}))", style)
        for name, expression, style in (
            ("Width in use", f"{_LANES} / {_MAX_LANES}", share(0.5, 1)),
            ("Lanes", _LANES, {}),
            ("Lanes supported", _MAX_LANES, {}),
            ("GT/s", f"{_SPEED} / 1e9", {}),
            ("GT/s supported", f"{_MAX_SPEED} / 1e9", {}),
            ("Errors in range", f"increase({_ERRORS}[$__range])", _ERROR_COUNT),
        )
    ],
)
_LINK_HISTORY = (
    lines("Lanes", "The narrowest hop.", "none", [Series(_EACH, f"min by (pci_address) ({_LANES})")]),
    lines(
        "Link speed",
        "The slowest hop. It drops at idle, which is healthy.",
        "suffix: GT/s",
        [Series(_EACH, f"min by (pci_address) ({_SPEED}) / 1e9")],
    ),
    lines(
        "Link errors a minute",
        "Counters that moved. Where firmware owns AER they never do, so silence proves nothing.",
        "none",
        [
            Series("{{hop}} {{type}}", f"max by (hop, type) (rate({_ERRORS}[$__rate_interval])) * 60 > 0"),
            Series(f"{_EACH} replays", _a_minute("link_replays_total")),
            Series(f"{_EACH} {{{{type}}}}", _a_minute("link_events_total")),
        ],
        noValue="None counted",
    ),
)
_FABRIC = (
    lines(
        "NVLink and XGMI links that are up",
        "Some links are down by design. Look for a step, or for a GPU that differs from the others.",
        "none",
        [Series(f"{_EACH} {{{{fabric}}}}", f'lanewatch_fabric_links{{{_SCOPE}, state="up"}}')],
        decimals=0,
        noValue="None reported",
    ),
    table(
        "NVLink and XGMI links in trouble",
        "The links that an open finding is about. Speed is each way, and errors are a 30-minute mean.",
        common.GPU_COLUMN | {"fabric": ("Fabric", {}), "link": ("Link", {})},
        [
            Series(name, f"sum by (pci_address, fabric, link) ({expression})", style)
            for name, expression, style in (
                (
                    "State",
                    f"lanewatch_fabric_link_up{{{_SCOPE}}}",
                    {
                        "mappings": [
                            {"type": "value", "options": {"0": {"text": "down"}, "1": {"text": "up"}}}
                        ]
                    },
                ),
                ("Speed", f"lanewatch_fabric_link_bytes_per_second{{{_SCOPE}}}", RATE),
                ("Errors a minute", _a_minute("fabric_link_errors_total"), {"decimals": 1}),
            )
        ],
        empty="None reported",
    ),
)
_PROBES = lines(
    "Probes and skips",
    "How many GPUs have a fresh reading, and how many were skipped at the latest attempt, by reason.",
    "none",
    [
        Series(
            "measured",
            f"count(group by (pci_address) (lanewatch_transfer_bytes_per_second{{{_SCOPE}}}))",
            fixed("green"),
        ),
        Series("skipped: {{reason}}", f"count by (reason) (lanewatch_probe_skipped{{{_SCOPE}}})"),
    ],
    decimals=0,
)
_HOST_LOAD = lines(
    "Host CPU load during probes",
    "A busy host slows large transfers without any fault in the link.",
    "percentunit",
    [Series("busy", f"max(lanewatch_host_busy_ratio{{{_SCOPE}}})")],
    max=1,
)

_DEVICE_FINDINGS = common.open_findings(
    "Network cards and drives: open findings",
    "",
    f"{common.DEVICE_FINDINGS}{{{_NODE}}}",
    _NODE,
    common.DEVICE_COLUMNS,
)

# Software that has just appeared, on a GPU that had other software that day: a mere restart is no change.
_PROBED = f'lanewatch_gpu_info{{{_SCOPE}, driver!=""}}'
_SOFTWARE_CHANGES = {
    "name": "Software changes",
    "datasource": SOURCE,
    "enable": True,
    "iconColor": "blue",
    "expr": (
        f"group by ({_SOFTWARE}) (({_PROBED} unless {_PROBED} offset $__interval) "
        f"and on (pci_address) count by (pci_address) (last_over_time({_PROBED}[1d])) > 1)"
    ),
    "step": "1m",
    "titleFormat": "Software changed",
    "textFormat": "driver {{driver}}, kernel {{kernel}}, VBIOS {{vbios}}, BIOS {{bios}}",
}

NODE = dashboard(
    "node",
    "24h",
    [
        variable("node", "instance", f"lanewatch_agent_info{{{JOB}}}", several=False),
        variable("gpu", "pci_address", f"lanewatch_gpu_info{{{_NODE}}}", several=True),
    ],
    [
        (
            6,
            [
                common.open_findings(
                    "Open findings", "", f"{common.FINDINGS}{{{_SCOPE}}}", _NODE, common.GPU_COLUMN
                )
            ],
        ),
        (7, [_GPUS]),
        (
            8,
            [
                _against_references(direction, name, "ceiling", "lanewatch_transfer_ceiling_bytes_per_second")
                for direction, name in DIRECTIONS.items()
            ],
        ),
        (7, [_compute(reading) for reading in COMPUTE_READINGS]),
        (7, _UNDER_LOAD),
        (8, [_HOPS]),
        (7, _LINK_HISTORY),
        (7, _FABRIC),
        (5, [_DEVICE_FINDINGS]),
        (8, [_devices()]),
        (
            7,
            [
                _against_references(
                    f"memory_{operation}",
                    f"Memory {operation}",
                    "peak",
                    "lanewatch_memory_rated_bytes_per_second",
                )
                for operation in ("read", "write", "copy")
            ],
        ),
        (8, [_latency(direction) for direction in DIRECTIONS]),
        (6, [_PROBES, _HOST_LOAD]),
    ],
    annotations={"list": [_SOFTWARE_CHANGES]},
)
