"""The likely cause of a slow reading, and what to do about it. Each suspect needs evidence."""

from collections.abc import Iterator

from lanewatch.collectors import clocks
from lanewatch.detect.baselines import value_of
from lanewatch.detect.checks.base import Cause, NodeView, Words
from lanewatch.detect.circumstances import well_ones
from lanewatch.detect.excuses import EXCUSES
from lanewatch.detect.policy import relaxed
from lanewatch.detect.readings import cpus_are_calm, path_of
from lanewatch.model.finding import Symptom, gap
from lanewatch.model.readings import DOWN, TABLE, Reading
from lanewatch.model.record import DIRECTIONS, SMALL, ProbeRecord
from lanewatch.model.state import GpuState
from lanewatch.pcie.ceiling import capacity
from lanewatch.pcie.verdict import state_of
from lanewatch.units import format_duration

_WHEN_IDLE = "Run `sudo lanewatch check` when the node is idle."

# For each family, where nothing else is known.
_UNKNOWN = {
    "transfer": Cause(
        "The cause is not known; look at the driver, the chipset and the BIOS.",
        "Run `lanewatch sweep transfer`; compare driver, BIOS and IOMMU settings with a healthy node.",
    ),
    "memory": Cause(
        "Nothing on record came with it. Suspect a capped memory clock, ECC being switched on, "
        "a low power limit or the firmware.",
        "Compare the memory clock, ECC mode, power limit and firmware with a healthy card, "
        "then run `lanewatch sweep memory`.",
    ),
    "compute": Cause(
        "Nothing on record came with it. Suspect a locked core clock, a low power limit or heat.",
        "Compare the core clock, power limit and temperature with a healthy card, "
        "then run `sudo lanewatch check --burn 60s`.",
    ),
}
_LARGE_ALONE = Cause(
    "Small transfers are not as slow, which points at the host's memory, the IOMMU or the driver.",
    "Run `lanewatch sweep transfer`; compare DIMMs, NUMA and IOMMU settings with a healthy node.",
)
_ONE_UNIT = Cause(
    "Its FP32 speed holds, so the clock is not the cause. Suspect the driver, the firmware or these units.",
    "Compare the driver and VBIOS with a healthy card's. If they are the same, have the card replaced.",
)
_BY_SUBJECT = {
    "pageable": Cause(
        "Pinned transfers are not as slow, so the loss is in the driver's staging copy or the host's memory.",
        "Compare the driver, transparent huge pages and IOMMU mode with a healthy node.",
    ),
    "duplex": Cause(
        "Each direction alone is not as slow, which points at a switch, the host's memory or the driver.",
        "Compare the BIOS's PCIe settings, the DIMMs and the driver with a healthy node.",
    ),
}
_POOR_CONTACT = Cause(
    "A loss that comes and goes points at a poor contact, power saving, or another tenant.",
    "Look for AER lines in the kernel log, switch ASPM off, and reseat the card and its riser.",
)
_UNSTEADY_CARD = Cause(
    "A loss that comes and goes points at the card's power management, its power supply or its firmware.",
    "Watch its memory and core clocks while it is slow. Update its firmware, and cut its power for a minute.",
)
_ALONE = "Like GPUs in this node are faster, so it is this card or its slot."
_SWAP = "Swap it with a neighbour, and see with `sudo lanewatch check --thorough` whether the loss moves."
_BY_REFERENCE = {
    "slot": Cause(
        "The card before it was faster here, so it is this card, or how it was fitted.",
        "Reseat the card, and compare its VBIOS with the former one's. If it stays slow, have it replaced.",
    ),
    "file": Cause(
        "Other nodes of its type are faster, so a setting or a version may differ.",
        "Put the node beside a good one with `lanewatch fleet`. If it is meant, change the reference.",
    ),
}


def has_fallen(symptom: Symptom, gpu: GpuState, node: NodeView) -> bool:
    """Otherwise the GPU has always been this slow."""
    usual = value_of(gpu, symptom.quoted or DOWN) or 0
    fell = (symptom.observed or 0) < usual * (1 - relaxed(node.policy.warning_loss))
    return symptom.variant in gpu.baselines and (fell or symptom.detail == "past")


def with_cause(summary: str, evidence: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> Words:
    record, row, fell = gpu.last_probe, TABLE[symptom.variant or DOWN], has_fallen(symptom, gpu, node)
    assert record
    held_at = gpu.baselines[row.name].held_at if fell else None
    well = well_ones(row.subject, symptom, gpu, node)
    suspects = list(_suspects(symptom, row, gpu, record, well, node))
    sentences = [each.cause for each in suspects]
    if row.family == "transfer":
        sentences.insert(0, _state_of_link(gpu, record, node))
    if fell and not record.uuid:
        sentences.append("The card has no UUID: if it has been swapped, run `lanewatch accept --relearn`.")
    is_alone = symptom.detail == "siblings" or bool(well)
    guess = Cause(_ALONE if is_alone else "") if suspects else _guess(symptom, row, is_alone)
    step = suspects[0].next_step if suspects else ""
    return Words(summary, evidence, " ".join(filter(None, sentences)), step, guess, held_at)


def _guess(symptom: Symptom, row: Reading, is_alone: bool) -> Cause:
    on_path = row.family == "transfer"
    if symptom.detail == "intermittent":
        return _POOR_CONTACT if on_path else _UNSTEADY_CARD
    if is_alone and symptom.detail != "slot":
        return Cause(_ALONE, _SWAP if on_path else _UNKNOWN[row.family].next_step)
    return _BY_REFERENCE.get(symptom.detail or "", _UNKNOWN[row.family])


def _state_of_link(gpu: GpuState, record: ProbeRecord, node: NodeView) -> str:
    link, path = record.link, path_of(record, node.settings(gpu).expected_link)
    if link is None or not capacity(link):
        return "The link's state is not known."
    if not path.is_the_limit:
        return "The PCIe link does not set this GPU's limit."
    if gpu.shows("link"):
        return f"The link is degraded to {state_of(link)}, but that does not explain this much."
    if "errors" in gpu.tracks or capacity(link) < capacity(gpu.best_link):
        return ""
    if path.is_hidden:
        return f"The GPU's own link is fine at {state_of(link)}; the rest of the path is hidden."
    payload = " MaxPayload 128 costs only about 8%." if link.max_payload_bytes == 128 else ""
    return f"The link is fine at {state_of(link)}, and is not the cause.{payload}"


def _suspects(
    symptom: Symptom,
    row: Reading,
    gpu: GpuState,
    record: ProbeRecord,
    well: list[ProbeRecord],
    node: NodeView,
) -> Iterator[Cause]:
    """The likeliest first."""
    kept = gpu.series[row.name]
    if excuse := EXCUSES.get(kept.excuse or ""):
        lasts = f"That counts as a fault once it has lasted {format_duration(excuse.seconds)}."
        yield Cause(f"{excuse.cause} {lasts}", f"Nothing, if it passes. {excuse.next_step}")
    # What a well GPU bears too is not the cause.
    is_borne = record.throttling and any(other.throttling == record.throttling for other in well)
    if (spent := EXCUSES.get(kept.spent_excuse or "")) and not is_borne:
        yield Cause(
            f"{spent.cause} It has been so for over {format_duration(spent.seconds)}.", spent.next_step
        )
    if row.family != "transfer":
        yield from _on_the_card(symptom, row, gpu, record, node)
    elif not gpu.shows("link") and 0 < capacity(record.link) < capacity(gpu.best_link):
        yield Cause(
            f"The path used to offer {state_of(gpu.best_link)}, and now offers less.",
            "Check whether the card has changed slots, and the BIOS's bifurcation and link speed settings.",
        )
    if row.name in DIRECTIONS and SMALL[row.name] in record.readings:
        yield _LARGE_ALONE
    if row.family == "compute" and _holds("compute_fp32", symptom, gpu, node):
        yield _ONE_UNIT
    if row.subject in _BY_SUBJECT:
        yield _BY_SUBJECT[row.subject]
    if row.family == "transfer" and record.busy_neighbours and "neighbour" not in kept.excused_seconds:
        neighbours = ", ".join(record.busy_neighbours)
        yield Cause(f"Jobs on {neighbours} share the uplink, but cannot explain this much.", _WHEN_IDLE)
    # A busy host hardly slows small transfers from the GPU.
    if row.family == "transfer" and row.name != SMALL[DOWN] and not cpus_are_calm(record):
        load = f"The host's CPUs were {record.host_busy_ratio:.0%} busy, which may play a part."
        yield Cause(load, _WHEN_IDLE)


def _holds(reading: str, symptom: Symptom, gpu: GpuState, node: NodeView) -> bool:
    """It has lost less than half as much as the slow one, against every reference."""
    figure = gpu.last_probe and gpu.last_probe.readings.get(reading)
    levels = (each.levels[reading] for each in node.references[gpu.address][reading][1])
    return bool(figure) and all((figure or 0) > level * (1 - symptom.loss / 2) for level in levels)


def _on_the_card(
    symptom: Symptom, row: Reading, gpu: GpuState, record: ProbeRecord, node: NodeView
) -> Iterator[Cause]:
    if reasons := ", ".join(record.throttling):
        if not gpu.series[row.name].excused_seconds:
            yield Cause(
                f"The GPU is throttled: {reasons}.", "Check its cooling, power cables and power limit."
            )
        return
    reading = clocks.COLLECTOR.reading(dict(node.signals.get(gpu.address, {})))
    part, clock = (
        ("memory", reading.memory)
        if reading and row.family == "memory"
        else ("core", reading and reading.core)
    )
    # An idle GPU lowers its clocks by design, so the clock must have lost about as much as the reading.
    if clock and symptom.loss / 2 < gap(clock.mhz, clock.max_mhz) < symptom.loss + 0.15:
        yield Cause(
            f"Its {part} clock is {clock.mhz:,} of {clock.max_mhz:,} MHz, so it may be capped or locked.",
            "Reset the clocks with nvidia-smi or amd-smi, and look for what set them.",
        )
