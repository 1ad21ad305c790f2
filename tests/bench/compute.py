"""The compute probe, `check --thorough` and `check --burn`, on an idle NVIDIA GPU with PyTorch.

python -m tests.bench.compute [probes] [faults] [thorough] [yielding] [burn] [--probes 500] [--burn 60]
    [--before CHECKOUT] [--clpeak PATH] [--gpu-burn PATH] [--keep FOLDER]

`probes` also runs clpeak and cuBLAS. With --before, it compares the GPU's hold with that of another version.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from statistics import median, quantiles
from unittest.mock import patch

import pynvml

from lanewatch.model.record import COMPUTE_READINGS, MEMORY_READINGS, SMALL
from tests.bench import eight_probes
from tests.bench.on_gpu import processes
from tests.bench.probe import environment_of, holds_of
from tests.bench.targets import Targets
from tests.rigs.environment import LANEWATCH, REPOSITORY, wait_for

FAULTY_UNIT = 77
# As in the job `multiplying`.
PRODUCT_OPERATIONS = 2 * 16384**3
# It makes a context when it is told to, and says how that went.
ARRIVING_JOB = """import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
print(cuda.cuInit(0), flush=True)
sys.stdin.readline()
print(cuda.cuCtxCreate_v2(ctypes.byref(ctypes.c_void_p()), 0, 0), flush=True)
sys.stdin.read()"""


@contextmanager
def power_meter():
    """Gives a list that holds, afterwards, the median watts of the time under load, and the limit."""
    pynvml.nvmlInit()
    gpu, watts, result, done = pynvml.nvmlDeviceGetHandleByIndex(0), [], [], threading.Event()

    def sample():
        while not done.wait(0.1):
            watts.append(pynvml.nvmlDeviceGetPowerUsage(gpu) / 1e3)

    (thread := threading.Thread(target=sample, daemon=True)).start()
    yield result
    done.set()
    thread.join()
    limit = pynvml.nvmlDeviceGetEnforcedPowerLimit(gpu) / 1e3
    result += median(each for each in watts if each > 0.75 * max(watts)), limit


def clpeak_rate(program):
    output = subprocess.run([program, "--compute-sp"], capture_output=True, text=True, check=True).stdout
    (section,) = (part for part in output.split("Platform:") if part.lstrip().startswith("NVIDIA"))
    return max(map(float, re.findall(r"float\d* *: *([\d.]+)", section))) * 1e9


def cublas_rate(seconds=8):
    """Over the second half, at the power cap."""
    command = [sys.executable, "-m", "tests.bench.torch_job", "multiplying"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        job.stdout.readline()
        time.sleep(seconds)
        ends = json.loads(job.communicate("\n")[0])
    ends = ends[len(ends) // 2 :]
    return PRODUCT_OPERATIONS * (len(ends) - 1) / (ends[-1] - ends[0])


class Bench:
    def __init__(self, options, folder):
        self.options, self.targets = options, Targets()
        self.state, self.kept = Path(folder) / "state", options.keep or Path(folder)

    def in_one_command(self, count, state, checkout=REPOSITORY):
        """Records and holds. The first probe, which may compile, is left out."""
        command = [sys.executable, "-m", eight_probes.__name__, state, str(count + 1)]
        with tempfile.TemporaryFile() as output:
            holds, _ = holds_of(command, stdout=output, workers=4, env=environment_of(checkout))
            output.seek(0)
            records = list(map(json.loads, output))
        print(f"{len(records)} probes, {len(holds)} holds: median {median(holds) * 1e3:.1f} ms")
        return records[1:], holds[1:]

    def no_faults(self, name, records, findings):
        wrong = sum(record["wrong_results"] + record["corrupt_bytes"] for record in records)
        verified = sum(record["verified_results"] for record in records)
        self.targets.at_most(f"{name}: wrong of {verified:,} results", wrong, 0)
        warnings = [finding for finding in findings if finding["severity"] != "info"]
        self.targets.at_most(f"{name}: warnings, of {findings}", len(warnings), 0)

    def probes(self):
        records, holds = self.in_one_command(self.options.probes, self.state)
        (self.kept / "probes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        changes = subprocess.run(
            [*LANEWATCH, "replay", "--json", self.kept / "probes.jsonl"], capture_output=True, text=True
        ).stdout
        self.no_faults(f"{len(records)} probes", records, list(map(json.loads, changes.splitlines())))
        self.targets.at_most(f"longest hold (the next: {sorted(holds)[-2]:.3f} s)", max(holds), 0.3, "s")

        def level(name, records=records):
            return median(record["readings"][name] for record in records)

        for name in COMPUTE_READINGS:
            for count in sorted({100, len(records)}):
                low, *_, high = quantiles([record["readings"][name] for record in records[:count]], n=20)
                title = f"{name}, {level(name) / 1e12:.1f} TFLOPS: 5th to 95th percentile of {count}"
                self.targets.at_most(title, (high - low) / level(name) * 100, 2, "%")
        if self.options.before:
            earlier, their_holds = self.in_one_command(60, f"{self.state}-before", self.options.before)
            self.targets.at_most(
                "added to the hold", (median(holds[-60:]) - median(their_holds)) * 1e3, 10, "ms"
            )
            for name in (*MEMORY_READINGS, *SMALL.values()):
                print(f"{name}: {level(name) / level(name, earlier) - 1:+.2%} against the other version")
        peer = cublas_rate()
        self.targets.at_least(
            f"matrix, of cuBLAS's {peer / 1e12:.0f}", level("compute_matrix") / peer * 100, 80, "%"
        )
        if self.options.clpeak:
            peer = clpeak_rate(self.options.clpeak)
            self.targets.at_least(
                f"FP32, of clpeak's {peer / 1e12:.1f}", level("compute_fp32") / peer * 100, 98, "%"
            )

    def faults(self):
        """In a process of its own, whose context would otherwise look like a job."""
        subprocess.run([sys.executable, "-c", f"from {__spec__.name} import inject; inject()"], check=True)

    def thorough(self):
        from lanewatch.cli.main import main
        from lanewatch.node.crew import Cues

        cues, real = [], Cues.take

        def take(self, address, cue, go_ahead):
            cues.append((cue.kind, time.perf_counter()))
            real(self, address, cue, go_ahead)

        started, file = time.perf_counter(), self.kept / "thorough.json"
        with patch.object(Cues, "take", take), file.open("w") as output, redirect_stdout(output):
            main(["check", "--thorough", "--json", "--state-dir", str(self.state)])
        ended, document = time.perf_counter(), json.loads(file.read_text())
        self.no_faults("--thorough", document["samples"], document["findings"])
        self.targets.at_least(
            "free memory tested", document["probes"][0]["tested_memory_ratio"] * 100, 95, "%"
        )
        turns = sum({"turn": -at, "done": at}.get(kind, 0) for kind, at in cues)
        (_, data), (_, load) = cues[-2:]
        print(
            f"--thorough: start {cues[0][1] - started:.2f} s, turns {turns:.2f}, between turns "
            f"{data - cues[0][1] - turns:.2f}, memory and link {load - data:.2f}, "
            f"load and end {ended - load:.2f}"
        )
        self.targets.at_most(
            "--thorough with the turns of 8 GPUs, a sum", ended - started + 7 * turns, 15, "s"
        )

    def yielding(self):
        """A job arrives in the test of memory, and another in the load."""
        pynvml.nvmlInit()
        gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
        moments = {
            "--thorough": lambda: (memory := pynvml.nvmlDeviceGetMemoryInfo(gpu)).used > 0.9 * memory.total,
            "--burn=20s": lambda: pynvml.nvmlDeviceGetUtilizationRates(gpu).gpu > 90,
        }
        for option, is_time in moments.items():
            command = [*LANEWATCH, "check", option, "--json", "--state-dir", self.state]
            with (
                processes(ARRIVING_JOB) as (job,),
                subprocess.Popen(command, stdout=subprocess.PIPE) as check,
            ):
                wait_for(is_time, 20, pause=0.005)
                print(file=job.stdin)
                assert job.stdout.readline() == "0\n"
                arrived = time.perf_counter()
                wait_for(lambda: len(pynvml.nvmlDeviceGetComputeRunningProcesses(gpu)) == 1, 20, pause=0.005)
                seconds = time.perf_counter() - arrived
                print(f"{option} was gone {seconds:.2f} s after the job's context:", end=" ")
                print(json.loads(check.communicate()[0])["undecided"])

    def burn(self):
        command = [*LANEWATCH, "check", "--burn", str(self.options.burn), "--json", "--state-dir", self.state]
        with power_meter() as ours:
            output = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
        (self.kept / "burn.json").write_text(output)
        document = json.loads(output)
        print(document["probes"][0]["sustained"], document["undecided"])
        self.no_faults("--burn", document["samples"], document["findings"])
        enough = 0.95 * ours[1]
        for words in ([], ["-tc"]) if self.options.gpu_burn else ():
            with power_meter() as theirs:
                peer = [self.options.gpu_burn, *words, "-stts", "1", "6"]
                subprocess.run(peer, cwd=self.options.gpu_burn.parent, capture_output=True, check=True)
            self.targets.at_least(
                f"power, beside gpu-burn {words}: {theirs[0]:.0f}", ours[0], min(theirs[0], enough), "W"
            )


def inject():
    """Flips the lowest bit of one value on one multiprocessor."""
    import pyopencl as cl

    from lanewatch.probes.compute import ComputeProbe
    from lanewatch.probes.session import Session
    from tests.rigs.simulated_compute import edited_kernels, with_wrong_bit

    devices = (device for platform in cl.get_platforms() for device in platform.get_devices())
    gpu = next(device for device in devices if device.type & cl.device_type.GPU)
    for arithmetic in ("fp32", "fp64", "integer", "matrix"):
        with edited_kernels(lambda source, name=arithmetic: with_wrong_bit(source, name, FAULTY_UNIT)):
            session, named = Session(gpu), []
            for _ in range(50):
                (probe := ComputeProbe(session)).readings()
                named.append(probe.new_results().wrong_units)
        print(f"{arithmetic}: traced to its unit in {named.count({FAULTY_UNIT})} of 50 probes")
        assert frozenset().union(*named) == {FAULTY_UNIT}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["probes", "faults", "thorough", "yielding", "burn"])
    parser.add_argument("--probes", type=int, default=500)
    parser.add_argument("--burn", type=int, default=60)
    for name in ("--before", "--clpeak", "--gpu-burn", "--keep"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options, folder)
        for part in options.parts:
            getattr(bench, part)()
    bench.targets.finish()


if __name__ == "__main__":
    main()
