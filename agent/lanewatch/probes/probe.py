"""One probe of one GPU."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

from lanewatch.host.attributes import read_dmi
from lanewatch.model.pcie import Link, Vendor
from lanewatch.model.record import COMPUTE_READINGS, MEMORY_READINGS, METHOD, ProbeRecord
from lanewatch.pcie.ceiling import bottleneck, ceiling
from lanewatch.probes.compute import ComputeProbe, Results
from lanewatch.probes.devices import model_name, start_runtimes
from lanewatch.probes.guard import Guard
from lanewatch.probes.links import read_links
from lanewatch.probes.memory import MemoryProbe, buffer_bytes, cache_bytes
from lanewatch.probes.pattern import Bytes, Compared
from lanewatch.probes.payload import Payload
from lanewatch.probes.session import Session, finish_before_stopping, open_session
from lanewatch.probes.transfer_probe import MOST_BYTES, TransferProbe
from lanewatch.probes.transfers import Transfers
from lanewatch.probes.warmup import Readings, measure_when_level
from lanewatch.units import CPU_ADDRESS
from lanewatch.vendors import maker

# Idle memory clocks are a tenth of the rated one or less, and the step above them about half.
_AWAKE_MEMORY_SHARE = 0.6
# A link that is one generation slower, or half as wide, carries half as much.
_TOP_STEP_SHARE = 0.6
_made_ahead: dict[int, tuple[Payload, Bytes]] = {}


class Measurement(NamedTuple):
    """All that a record needs from an open GPU. The rest is gathered once the GPU is free again."""

    device: cl.Device
    readings: Readings
    compared_in_memory: Compared
    results: Results | None = None
    unbuilt: tuple[str, ...] = ()


def get_ready(vendor: Vendor) -> None:
    """Does the slow part of the next probe's start ahead of its turn."""
    _made_ahead[MOST_BYTES] = _host_memory(vendor, MOST_BYTES)


def _host_memory(vendor: Vendor, size: int) -> tuple[Payload, Bytes]:
    """For pinned and for pageable transfers. The runtimes start meanwhile."""
    with ThreadPoolExecutor(1) as starter:
        starter.submit(start_runtimes, vendor)
        return _made_ahead.pop(size, None) or (Payload(size), TransferProbe.pageable_memory())


class Probe:
    _payload_bytes = MOST_BYTES

    def __init__(self, guard: Guard) -> None:
        # All that needs no context happens before there is one, and so before the GPU is held.
        self._guard = guard
        self._target = guard.target
        self._rated = guard.target.rated_memory_bytes_per_second or guard.facts.rated_memory_bytes_per_second
        self._payload, self._pageable = _host_memory(self._target.vendor, self._payload_bytes)
        self._cache = guard.driver.cache_bytes()
        self._busy_neighbours = guard.busy_neighbours()
        self._links: tuple[Link, ...] = ()
        self._throttling: tuple[str, ...] = ()

    def run(self) -> ProbeRecord:
        return self._record(self._open_and_measure())

    def _open_and_measure(self) -> Measurement:
        """The context ends as this returns."""
        with open_session(self._guard) as session:
            compute = ComputeProbe(session)
            return self._with_compute(self._measure(session, in_full=True), compute)

    def _with_compute(self, measurement: Measurement, compute: ComputeProbe) -> Measurement:
        """It comes last: the GPU is awake by then, and its heat and power move no other reading."""
        readings = measurement.readings | compute.readings()
        self._guard.check_stayed_alone()
        return measurement._replace(readings=readings, results=compute.new_results(), unbuilt=compute.unbuilt)

    def _measure(self, session: Session, *, in_full: bool) -> Measurement:
        return self._set_up(session, in_full=in_full)()

    def _set_up(self, session: Session, *, in_full: bool) -> Callable[[], Measurement]:
        """Takes and pins memory, which disturbs no other GPU. It gives the function that measures."""
        cache = cache_bytes(session.device, self._target.vendor, self._cache)
        buffer = cl.Buffer(session.context, cl.mem_flags.READ_WRITE, buffer_bytes(session.device, cache))
        memory = MemoryProbe(session, buffer)
        transfers = self._start_transfers(session, buffer)

        def gauge_memory() -> Readings:
            return memory.write_reading(meanwhile=self._guard.check_alone)

        def gauge() -> Readings:
            return transfers.small_readings() | gauge_memory()

        def regauge(gauged: Readings) -> Readings:
            return gauge_memory() if self._link_is_at_its_best(gauged) else gauge()

        def measure(gauged: Readings) -> Readings:
            if not in_full:
                return gauged
            across_link = transfers.readings(self._pageable, meanwhile=self._read_throttling)
            return gauged | across_link | memory.read_and_copy_readings()

        def take() -> Measurement:
            # A CPU has no link to train, and its rates rise whenever another process stops.
            if self._target.address == CPU_ADDRESS:
                readings = measure(gauge())
            else:
                readings = measure_when_level(gauge, self._awake, measure, regauge=regauge)
            return self._measurement_of(session, readings, memory.compared)

        return take

    def _start_transfers(self, session: Session, buffer: cl.Buffer) -> TransferProbe:
        finish_before_stopping(session)
        in_place = maker(self._target.vendor).pins_given_memory
        return TransferProbe(
            Transfers(session, buffer), self._payload, self._read_links, pin_in_place=in_place
        )

    def _measurement_of(
        self, session: Session, readings: Readings, compared_in_memory: Compared
    ) -> Measurement:
        self._payload.move_back()
        return Measurement(session.device, readings, compared_in_memory)

    def _read_throttling(self) -> None:
        self._throttling = self._guard.driver.throttling() or ()

    def _read_links(self) -> None:
        self._links = read_links(Path(self._target.sysfs_root), self._target.address)

    def _awake(self, gauged: Readings) -> bool:
        rated = None if self._guard.facts.mig else self._rated
        if rated and gauged.get("memory_write", rated) < _AWAKE_MEMORY_SHARE * rated:
            return False
        stated = self._target.expected_link or Link()
        for link in self._links:
            slot_speed = None if link.upper_visible else self._guard.facts.slot_speed_gts
            speed = min(filter(None, (link.max_speed_gts, stated.speed_gts, slot_speed)), default=0)
            if link.speed_gts and link.speed_gts < speed:
                return False
        return True

    def _link_is_at_its_best(self, gauged: Readings) -> bool:
        """The visible links have their full speed and width, and the rates rule out a hidden lesser one."""
        limit = ceiling(bottleneck(self._links))
        slowest = min(figure for name, figure in gauged.items() if name not in MEMORY_READINGS)
        wide = all(link.width == link.max_width for link in self._links)
        return limit is not None and slowest > _TOP_STEP_SHARE * limit and wide and self._awake(gauged)

    def _record(self, measurement: Measurement) -> ProbeRecord:
        facts, readings = self._guard.facts, measurement.readings
        if facts.mig:
            # An instance has only a share of the memory's bandwidth, and of the multiprocessors.
            shared = MEMORY_READINGS | COMPUTE_READINGS
            readings = {name: figure for name, figure in readings.items() if name not in shared}
        compared = self._payload.compared() + measurement.compared_in_memory
        software = {
            "driver": facts.driver or measurement.device.driver_version,
            "kernel": os.uname().release,
            "vbios": facts.vbios,
            "bios": read_dmi(Path(self._target.sysfs_root), "bios_version"),
        }
        record = ProbeRecord(
            time=round(time.time(), 3),
            gpu=self._target.address,
            model=facts.model or model_name(measurement.device, self._target.vendor),
            uuid=facts.uuid,
            pci_id=self._guard.driver.pci_id(),
            method=METHOD,
            software={part: version for part, version in software.items() if version},
            link=bottleneck(self._links),
            links=self._links if len(self._links) > 1 else (),
            readings={name: float(f"{figure:.5g}") for name, figure in sorted(readings.items())},
            unbuilt=() if facts.mig else measurement.unbuilt,
            rated_memory_bytes_per_second=self._rated,
            corrupt_bytes=compared.wrong_bytes,
            verified_bytes=compared.link_bytes or None,
            verified_memory_bytes=compared.memory_bytes or None,
            confidential=facts.confidential,
            partition=facts.partition,
            busy_neighbours=tuple(sorted(self._busy_neighbours | self._guard.busy_neighbours())),
            throttling=self._throttling,
        )
        return measurement.results.added_to(record) if measurement.results else record
