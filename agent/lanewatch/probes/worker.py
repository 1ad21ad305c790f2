"""The worker: it measures one GPU, once, and exits."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from threading import Thread

from lanewatch.host.loading import load_ahead
from lanewatch.host.numa import local_cpus, node_cpus
from lanewatch.host.worker import order_comes_within, serve
from lanewatch.model.endings import Ended, skipped
from lanewatch.model.jobs import (
    BesideJob,
    Job,
    LoadedLinks,
    LoadJob,
    Measured,
    PeersJob,
    PrepareJob,
    Reply,
    SweepJob,
    Target,
    ThoroughJob,
    TurnJob,
    UsageJob,
)
from lanewatch.probes.guard import Guard
from lanewatch.probes.job_room import usage_with_room
from lanewatch.probes.links import links_under_job_load
from lanewatch.vendors import MAKERS, maker

_ENVIRONMENT = {
    # A stopped worker can leave pyopencl's cache locked. Drivers cache their builds anyway.
    "PYOPENCL_NO_CACHE": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
# pyopencl would load these two parts of itself as it builds kernels, while the GPU is held.
_LIBRARIES = ("lanewatch.probes.probe", "pyopencl.characterize", "pyopencl.invoker")
# How often a worker that waits for its turn looks at a busy GPU, and how far apart.
_LOOKS, _LOOK_SECONDS = 40, 0.025


def _move_near(guard: Guard, node: int | None) -> None:
    """Memory is placed on the node that first touches it, and a remote node can be five times slower."""
    root = Path(guard.target.sysfs_root)
    cpus = local_cpus(root, guard.target.address) if node is None else node_cpus(root).get(node)
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
    except OSError:
        where = "the GPU's NUMA node" if node is None else f"NUMA node {node}"
        raise skipped("no_local_cpu", f"this cpuset has no CPU on {where}") from None


def _guard(target: Target) -> Guard:
    maker(target.vendor).prepare(os.environ)
    return Guard(target)


def _approach(guard: Guard, numa_node: int | None = None) -> None:
    """Gets ready to open the GPU, unless it must be left alone. A skip so needs no OpenCL."""
    guard.check_mode()
    if skip := guard.busy():
        raise Ended(skip)
    _move_near(guard, numa_node)
    os.environ.update(guard.facts.isolation)
    # This starts NVIDIA's driver, which outlasts loading the libraries and leaves the GIL to them.
    Thread(target=guard.driver.cache_bytes).start()
    load_ahead(*_LIBRARIES)


def _prepare(target: Target) -> None:
    # All is checked again in the worker's turn, and reported then.
    with suppress(Ended):
        guard = _guard(target)
        # The GPU may be free by our turn, as when the last job's processes are still ending.
        for _ in range(_LOOKS):
            if not guard.busy() or order_comes_within(_LOOK_SECONDS):
                break
        _approach(guard)
        from lanewatch.probes.probe import get_ready

        get_ready(target.vendor)


def _replies(job: Job) -> Iterator[Reply]:
    if isinstance(job, PrepareJob):
        _prepare(job.target)
        return
    if isinstance(job, PeersJob):
        from lanewatch.probes.sweeps.peers import PeerSweeper

        yield from PeerSweeper(job).replies()
        return
    guard = _guard(job.target)
    if isinstance(job, LoadJob):
        yield LoadedLinks(links_under_job_load(guard.driver))
    elif isinstance(job, UsageJob):
        yield usage_with_room(guard, job.earlier)
    else:
        _approach(guard, job.plan.numa_node if isinstance(job, SweepJob) else None)
        yield from _measurements(guard, job)


def _measurements(guard: Guard, job: TurnJob) -> Iterator[Reply]:
    """The imports need OpenCL, so they wait until now."""
    if isinstance(job, SweepJob):
        from lanewatch.probes.sweeps.run import Sweeper

        yield from Sweeper(guard, job.plan).replies()
    elif isinstance(job, ThoroughJob):
        from lanewatch.probes.thorough import probe_thoroughly

        yield from probe_thoroughly(guard, job)
    elif isinstance(job, BesideJob):
        from lanewatch.probes.beside_job import BesideJobProbe

        yield Measured(BesideJobProbe(guard).run_at_moment(job))
    else:
        from lanewatch.probes.probe import Probe

        yield Measured(Probe(guard).run())


def main() -> None:
    os.environ.update(_ENVIRONMENT)
    # Each call into the driver gives up the GIL, and by default waits 5 ms for the libraries to return it.
    sys.setswitchinterval(0.0002)
    # The first worker of a `check` waits about this long for its order.
    for row in MAKERS:
        maker(row.name).preload()
    serve(_replies, Job)
