"""What may slow a sound GPU for a while. An excuse has a depth and a time, and the first that holds counts.

Its time adds up over jobs, until a probe at full speed resets it. Then the loss is judged like any other.
"""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from lanewatch.detect import series
from lanewatch.detect.checks.base import NodeView
from lanewatch.detect.likes import siblings
from lanewatch.detect.policy import LONGEST_STEP_SECONDS, THROTTLE_SECONDS
from lanewatch.detect.readings import TRICKLE, path_of
from lanewatch.detect.software import changes_since
from lanewatch.model.readings import DOWN, TABLE, UP
from lanewatch.model.record import (
    COMPUTE_READINGS,
    DIRECTIONS,
    MEMORY_READINGS,
    SMALL,
    TRANSFER_READINGS,
    ProbeRecord,
)
from lanewatch.model.signals import CLOCK_LOCK, HEAT, POWER_CAP
from lanewatch.model.state import GpuState
from lanewatch.units import DAY, HOUR

_CPU_JOB_SECONDS = 3 * HOUR
_SLIGHT, BEYOND_NOISE = 0.04, 0.12
# Otherwise a loss that began harmless would stay excused however deep it got.
_OF_LATE = 16
_PINNED = (*DIRECTIONS, *SMALL.values())
_ON_THE_CARD = (*MEMORY_READINGS, *COMPUTE_READINGS)
# Why a sound GPU may run below its boost clock, and the subject that judges each.
_THROTTLES = {HEAT: "slowdown", POWER_CAP: "power_limit", CLOCK_LOCK: "core_clock"}
_BOOST = 0.15


class Low(NamedTuple):
    """A figure that has missed a reference."""

    reading: str
    loss: float
    # How many in a row have.
    probes: int
    gpu: GpuState
    record: ProbeRecord
    node: NodeView


class Excuse(NamedTuple):
    readings: Collection[str]
    seconds: float
    holds: Callable[[Low], bool]
    cause: str
    # For when it has run out.
    next_step: str
    # The loss is an info finding meanwhile. Otherwise the probe says nothing, and asks for no other.
    shown: bool = True
    # The probes that it excused are dropped when it ends. Otherwise they show that it never held.
    spoils_probes: bool = True


def _is_hot(low: Low) -> bool:
    reasons = () if low.record.beside_job else low.record.throttling
    if TABLE[low.reading].family == "transfer":
        return HEAT in reasons and low.loss <= 0.25
    return (HEAT in reasons or POWER_CAP in reasons) and low.loss <= 0.55


def _is_by_design(low: Low) -> bool:
    """A throttled GPU loses its boost, and what the site's own limit takes. Its like lose as much."""
    name, record, family = low.reading, low.record, TABLE[low.reading].family
    if not (subjects := [_THROTTLES[reason] for reason in record.throttling if reason in _THROTTLES]):
        return False
    limits = (each.loss for each in map(low.gpu.symptom_of, subjects) if each and each.variant == "node")
    like = (other.last_probe for other in siblings(low.gpu, low.node))
    best = max((p.readings.get(name, 0) for p in like if p and p.throttling == record.throttling), default=0)
    is_alike = record.readings[name] >= (1 - low.node.policy.like_loss(family)) * best
    return is_alike and low.loss <= max(limits, default=0) + _BOOST * (family == "compute")


def _all_fell(low: Low, loss: float, names: Collection[str]) -> bool:
    """In the latest probe, as far as it has them."""
    readings, usual = low.record.readings, low.gpu.baselines
    return not any(name in usual and readings.get(name, 0) > usual[name].value * (1 - loss) for name in names)


def _losses(low: Low) -> dict[str, float]:
    """The least that each pinned transfer has lost since this reading fell, or of late."""
    gpu = low.gpu
    return {
        name: 1 - series.best(gpu.series[name], min(low.probes, _OF_LATE)) / gpu.baselines[name].value
        for name in _PINNED
        if name in low.record.readings and name in gpu.series and name in gpu.baselines
    }


def _host_is_slow(low: Low) -> bool:
    """Other guests can saturate the host's memory unseen. That spares only small transfers from the GPU."""
    losses = _losses(low) if _all_fell(low, BEYOND_NOISE, DIRECTIONS) else {}
    # What small transfers have lost too is not the host's doing.
    left = 1 - losses.get(SMALL[DOWN], 0) or 1
    down, up = (1 - (1 - losses.get(name, 0)) / left for name in (DOWN, UP))
    return min(down, losses.get(UP, 0)) > BEYOND_NOISE and max(down, up) < 0.38


def _has_a_tenant(low: Low) -> bool:
    """Both directions of a hidden path fell alike, or by more than a busy host takes from small transfers."""
    gpu, record = low.gpu, low.record
    if not _all_fell(low, _SLIGHT, _PINNED) or not path_of(record, None).is_hidden:
        return False
    losses = _losses(low)
    if not losses.keys() >= {UP, DOWN, low.reading} or record.readings[DOWN] < TRICKLE:
        return False
    lesser, greater = sorted(min(losses[name], losses.get(SMALL[name], 1)) for name in DIRECTIONS)
    alike = lesser > _SLIGHT and max(losses.values()) - lesser < 0.03
    # The fewer the probes, the more of a loss can be noise.
    fell = alike or lesser > max(BEYOND_NOISE, (0.45 + 0.3 / low.probes) * greater)
    held_at, figure = gpu.baselines[low.reading].held_at, record.readings[low.reading]
    return fell and not changes_since(gpu, held_at, reading=low.reading, figure=figure)


def _came_with_a_cpu_job(low: Low) -> bool:
    since = low.gpu.busy_since
    return since is not None and low.record.time - since < _CPU_JOB_SECONDS and low.loss <= 0.2


def _shares_the_uplink(low: Low) -> bool:
    """Sharing leaves each GPU at least 45% of its equal share."""
    sharers = len(low.record.busy_neighbours) + 1
    return sharers > 1 and 1 - low.loss >= 0.45 / sharers


_SLOW_HOST = Excuse(
    TRANSFER_READINGS.keys() - {SMALL[DOWN]},
    7 * DAY,
    lambda low: SMALL[DOWN] in low.record.readings and _host_is_slow(low),
    "Large transfers are slow both ways, as when something else uses the host's memory.",
    "Look for other guests or jobs on the host, and for lost DIMMs.",
    shown=False,
    spoils_probes=False,
)
EXCUSES = {
    "neighbour": Excuse(
        TRANSFER_READINGS,
        DAY,
        _shares_the_uplink,
        "Jobs on other GPUs share its uplink, and may be using all of it.",
        "Run `sudo lanewatch check` when the node is idle.",
        shown=False,
    ),
    "design": Excuse(_ON_THE_CARD, math.inf, _is_by_design, "", "", shown=False),
    "lock": Excuse(
        _ON_THE_CARD,
        THROTTLE_SECONDS,
        lambda low: CLOCK_LOCK in low.record.throttling,
        "The GPU's clocks are locked.",
        "Reset them with nvidia-smi or amd-smi, and look for what set them.",
    ),
    "heat": Excuse(
        TABLE,
        THROTTLE_SECONDS,
        _is_hot,
        "The GPU is throttled by heat or by its power limit.",
        "Check its fans, its airflow and its power limit.",
    ),
    "tenant": Excuse(
        _PINNED,
        HOUR,
        _has_a_tenant,
        "Both directions fell with no change of software, so another tenant may be using the uplink.",
        "Ask the provider, or move to another host.",
        spoils_probes=False,
    ),
    "cpu_job": Excuse(
        (SMALL[DOWN],),
        _CPU_JOB_SECONDS,
        _came_with_a_cpu_job,
        "The loss came with busy CPUs, which can push small transfers out of the cache.",
        "Run `sudo lanewatch check` when the CPUs are idle.",
    ),
    "host": _SLOW_HOST,
    # Only small transfers can show that the link is fine, so without them it is believed for less long.
    "host_unproven": _SLOW_HOST._replace(
        seconds=6 * HOUR, holds=lambda low: SMALL[DOWN] not in low.record.readings and _host_is_slow(low)
    ),
}


def spend(low: Low) -> None:
    """Counts the time since the last probe against each excuse that holds, and notes the one in force."""
    kept, now = low.gpu.series[low.reading], low.record.time
    holding = [name for name, each in EXCUSES.items() if low.reading in each.readings and each.holds(low)]
    # An excuse that never runs out takes nothing from the time of those after it.
    if holding and EXCUSES[holding[0]].seconds == math.inf:
        del holding[1:]
    spent = kept.excused_seconds
    for name in holding:
        # Little is known of a long time between two probes.
        step = min(abs(now - kept.time), EXCUSES[name].seconds / 4, LONGEST_STEP_SECONDS)
        spent[name] = spent[name] + step if name in spent else 0.0
    if kept.excuse in EXCUSES and kept.excuse not in holding and EXCUSES[kept.excuse].spoils_probes:
        series.restart(kept)
    kept.excuse = next((name for name in holding if spent[name] < EXCUSES[name].seconds), None)
    kept.spent_excuse, kept.time = holding[0] if holding and not kept.excuse else None, now
