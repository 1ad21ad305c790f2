"""What the two dashboards share."""

from deploy.grafana.panels import Json, Series, table, thresholds

JOB = 'job=~"$job", cluster=~"$cluster"'
NODE = "job, cluster, instance"
GPU = f"{NODE}, pci_address"
FINDINGS = "gpu:lanewatch_finding:since_timestamp_seconds"
DEVICE_FINDINGS = "device:lanewatch_finding:since_timestamp_seconds"
AGENTS = "node:lanewatch_listed:timestamp_seconds"
COMPUTE = "lanewatch_compute_operations_per_second"
LAST_READING = "lanewatch_last_reading_bytes_per_second"
LAST_PROBE = "lanewatch_probe_last_success_timestamp_seconds"
# The direction that breaks most often comes first.
DIRECTIONS = {"device_to_host": "GPU->CPU", "host_to_device": "CPU->GPU"}
COMPUTE_READINGS = {"compute_fp32": "FP32", "compute_fp64": "FP64", "compute_matrix": "Matrix"}

COLOURED = {"custom.cellOptions": {"type": "color-text"}}
RATE = {"unit": "Bps", "decimals": 1}
# In TB/s, one decimal would hide a loss of 3%.
MEMORY_RATE = RATE | {"decimals": 2}
FLOPS = {"unit": "flops", "decimals": 1}
AGE = {"unit": "s", "decimals": 0, **COLOURED, **thresholds("text", (86400, "yellow"), (3 * 86400, "orange"))}

_NODE_URL = (
    "/d/lanewatch-node?var-node=${__data.fields.Node}"
    "&${datasource:queryparam}&${job:queryparam}&${cluster:queryparam}&${__url_time_range}"
)
_SEVERITY_COLOURS = {"critical": {"color": "red"}, "warning": {"color": "orange"}, "info": {"color": "blue"}}


def width(pixels: int) -> Json:
    return {"custom.width": pixels}


def share(red_below: float, orange_below: float) -> Json:
    colours = thresholds("red", (red_below, "orange"), (orange_below, "green"))
    return {"unit": "percentunit", "decimals": 0, **COLOURED, **colours}


NODE_COLUMN = {"instance": ("Node", {"links": [{"title": "Open this node", "url": _NODE_URL}]} | width(130))}
GPU_COLUMN = {"pci_address": ("GPU", width(120))}
BY_SEVERITY = {"mappings": [{"type": "value", "options": _SEVERITY_COLOURS}]} | COLOURED | width(85)
SEVERITY_COLUMN = {"severity": ("Severity", BY_SEVERITY)}
DEVICE_COLUMNS = {"device": ("Device", width(110)), "class": ("Class", width(85))}
SINCE = {"unit": "dateTimeFromNow"} | width(150)


def open_findings(
    title: str, about: str, series: str, agents: str, where: dict[str, tuple[str, Json]], pick: str = "{}"
) -> Json:
    """The gravest first, then the newest. "pick" is a query that thins them out, with {} for all of them."""
    # Severity goes into the digits above the timestamp, to rank by, and is then taken off again.
    ranked = " or ".join(
        f'{series.removesuffix("}")}, severity="{severity}"}} + {2 - rank}e10'
        for rank, severity in enumerate(_SEVERITY_COLOURS)
    )
    rows = f"sort_desc({pick.replace('{}', f'({ranked})')}) % 1e10 * 1000"
    # An empty table reads as an all-clear.
    blind = (
        f'label_replace(time() * 1000 * absent({AGENTS}{{{agents}}} and up{{{agents}}} == 1), "summary", '
        '"Cannot tell how things stand now: no agent answers, or the rules are not loaded.", "", "")'
    )
    words = {"custom.inspect": True, "custom.cellOptions": {"type": "auto", "wrapText": True}}
    return table(
        title,
        f"The gravest first, then the newest. {about}".strip(),
        {**SEVERITY_COLUMN, **where, "summary": ("What", words), "cause": ("Why", words)},
        [Series("Since", f"{blind} or {rows}", SINCE)],
        empty="None on the nodes that answer",
    )
