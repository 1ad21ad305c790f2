"""The probe beside nvbandwidth, on an idle NVIDIA GPU.

python -m tests.bench.probe --nvbandwidth PATH [--runs 7] [--before CHECKOUT]

Each run starts both programs twice: once undisturbed, for figures and wall time, and once while NVML is
polled, for how long the GPU's memory is held and how much. It also times 8 probes in one command,
and `check --thorough`. With --before, another version takes turns at the 8 probes.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from statistics import median, stdev

import pynvml

from lanewatch.units import MIB
from tests.bench.targets import Targets
from tests.rigs.environment import LANEWATCH, REPOSITORY

PEER_TESTS = {
    "host_to_device_memcpy_ce": ("host_to_device", 1),
    "device_to_host_memcpy_ce": ("device_to_host", 1),
    # It prints the bytes copied; we count those read and those written.
    "device_local_copy": ("memory_copy", 2),
}

EMPTY_CONTEXT = """import os
from lanewatch.vendors import maker
maker("nvidia").prepare(os.environ)
import pyopencl as cl
devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
cl.Context([next(device for device in devices if device.type & cl.device_type.GPU)])
"""


def timed(command, **options):
    started = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout
    return output, time.perf_counter() - started


def environment_of(checkout):
    """That version of the package is imported, and no other."""
    return os.environ | {"PYTHONPATH": f"{checkout}/agent:{os.environ.get('PYTHONPATH', '')}"}


def eight_probes(state, checkout):
    command = [sys.executable, "-m", "tests.bench.eight_probes", state]
    return timed(command, cwd=checkout, env=environment_of(checkout))[1]


def holds_of(command, stdout=subprocess.DEVNULL, env=None, workers=1):
    """The seconds of each time for which the command holds GPU memory, and its peak in MiB."""
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
    idle = pynvml.nvmlDeviceGetMemoryInfo(gpu).used
    process = subprocess.Popen(command, stdout=stdout, env=env)
    holds, since, peak = [], None, 0
    while process.poll() is None or since:
        used, now = pynvml.nvmlDeviceGetMemoryInfo(gpu).used - idle, time.perf_counter()
        # Loading the driver takes a few MiB, without a context.
        if used > workers * 16 * MIB:
            since, last, peak = since or now, now, max(peak, used)
        elif since:
            holds.append(last - since)
            since = None
        time.sleep(0.001)
    pynvml.nvmlShutdown()
    return holds, peak / MIB


def footprint(command):
    holds, peak = holds_of(command)
    return sum(holds), peak


def peer_readings(output):
    sums = dict(re.findall(r"SUM (\w+) ([\d.]+)", output))
    return {reading: float(sums[test]) * 1e9 * factor for test, (reading, factor) in PEER_TESTS.items()}


def sample(command, read):
    output, wall = timed(command)
    hold, peak = footprint(command)
    return read(output) | {"wall": wall, "hold": hold, "peak": peak}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvbandwidth", required=True)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--before", type=os.path.abspath)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as state:
        check = [*LANEWATCH, "check", "--state-dir", state]
        print(timed(check)[0])
        ours, peers, tables, eights, earlier = [], [], [], [], []
        for _ in range(arguments.runs):
            peers.append(sample([arguments.nvbandwidth, "-t", *PEER_TESTS], peer_readings))
            ours.append(sample([*check, "--json"], lambda text: json.loads(text)["probes"][0]["readings"]))
            tables.append(timed(check)[1])
            eights.append(eight_probes(state, REPOSITORY))
            if arguments.before:
                earlier.append(eight_probes(f"{state}/before", arguments.before))
        thorough, thorough_seconds = timed([*check, "--thorough", "--json"])
    samples = json.loads(thorough)["samples"]
    # Our copy goes from one half of its buffer to the other, and the read kernel compares one and a half.
    copied_mib = samples[0]["verified_memory_bytes"] // 3 // MIB
    output = timed([arguments.nvbandwidth, "-b", str(copied_mib), "-t", *PEER_TESTS])[0]
    same_size = peer_readings(output)["memory_copy"] / 1e9
    print(f"nvbandwidth copying {copied_mib} MiB, as we do: {same_size:.0f} GB/s")
    empty = median(footprint([sys.executable, "-c", EMPTY_CONTEXT])[0] for _ in range(arguments.runs))
    print(f"a context that does nothing holds the GPU for {empty * 1e3:.0f} ms")
    for reading, _ in PEER_TESTS.values():
        spreads = (
            stdev(run[reading] for run in runs) / 1e9 for runs in ([s["readings"] for s in samples], ours)
        )
        print(
            "{:16} standard deviation: {:.3f} GB/s in --thorough, {:.3f} between commands".format(
                reading, *spreads
            )
        )

    def compare(name, unit, scale):
        sides = [[run[name] * scale for run in runs] for runs in (ours, peers)]
        spans = [f"{median(side):8.2f} ({min(side):.2f}-{max(side):.2f})" for side in sides]
        print(f"{name:16} {unit:5} lanewatch {spans[0]}   nvbandwidth {spans[1]}")
        return median(sides[0]) / median(sides[1])

    ratios = {reading: compare(reading, "GB/s", 1e-9) for reading, _ in PEER_TESTS.values()}
    hold, _, wall = compare("hold", "ms", 1e3), compare("peak", "MiB", 1), compare("wall", "ms", 1e3)
    targets = Targets()
    for reading, ratio in ratios.items():
        targets.at_most(f"{reading}: difference", abs(ratio - 1) * 100, 1, "%")
    targets.at_most("hold time, of nvbandwidth's", hold * 100, 100 / 18, "%")
    targets.at_most("peak GPU memory", max(run["peak"] for run in ours), 850, "MiB")
    targets.at_most("check --json, of nvbandwidth's wall time", wall * 100, 22, "%")
    table = median(tables) / median(run["wall"] for run in peers)
    targets.at_most("check, of nvbandwidth's wall time", table * 100, 22, "%")
    allowed = median(earlier or [1.8])
    targets.at_most(f"8 probes in one command (worst {max(eights):.2f} s)", median(eights), allowed, "s")
    compared = min(
        sum(sample[key] for sample in samples) for key in ("verified_bytes", "verified_memory_bytes")
    )
    targets.at_most(f"--thorough: {len(samples)} probes, {compared / 1e9:.1f} GB", thorough_seconds, 10, "s")
    targets.finish()


if __name__ == "__main__":
    main()
