"""Pauses: a file for each GPU and job, with a lease. The folder's permissions say who may pause."""

import re
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Literal

import msgspec

from lanewatch.storage.files import make_folder, read_plain, replace_file, wait_until
from lanewatch.storage.probe_lock import ProbeLock
from lanewatch.units import KIB

EVERY_GPU = "all"
# The job of a pause that names none.
MANUAL = "manual"
# Longer than it takes to ask a worker to stop and then to kill it.
_RELEASE_SECONDS = 8.0
_QUICKEST_REBOOT_SECONDS = 5.0

# A scheduler's pause only says that a job has the GPU. An operator's says that nothing may open it.
Holder = Literal["operator", "scheduler"]


class Pause(msgspec.Struct, frozen=True):
    gpu: str
    job: str
    # On the clock that counts from boot, which never jumps.
    until: float
    boot: str
    holder: Holder = "operator"
    # By the calendar, for the history.
    since: float | None = None
    # In a container, a sandboxed service and a shell see different ids of one boot, but agree on its time.
    booted: float = 0.0

    @property
    def seconds_left(self) -> float:
        same_boot = self.boot == _boot() or abs(self.booted - _booted()) < _QUICKEST_REBOOT_SECONDS
        return self.until - time.clock_gettime(time.CLOCK_BOOTTIME) if same_boot else 0.0


def _booted() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def parse_job(text: str) -> str:
    if not re.fullmatch(r"[\w.+:-]{1,64}", text, re.ASCII):
        raise ValueError(f"{text!r} is not a job id; use up to 64 letters, digits and . _ + : -")
    return text


class Pauses:
    def __init__(self, run_dir: Path) -> None:
        # Not a folder of their own, which root could create with the wrong owner.
        self._folder = run_dir

    def _path(self, gpu: str, job: str) -> Path:
        return self._folder / f"pause@{gpu}@{job}"

    def _all(self) -> dict[Path, Pause]:
        pauses = {}
        for path in self._folder.glob("pause@*"):
            with suppress(OSError, ValueError):
                pauses[path] = msgspec.json.decode(read_plain(path, KIB), type=Pause)
        return pauses

    def active(self) -> list[Pause]:
        return [pause for pause in self._all().values() if pause.seconds_left > 0]

    def jobs_by_gpu(self, addresses: list[str], holder: Holder | None = None) -> dict[str, tuple[str, ...]]:
        """The jobs that each GPU is paused for. With `holder`, only that kind of pause counts."""
        active = [pause for pause in self.active() if holder in (None, pause.holder)]
        return {
            address: tuple(sorted({pause.job for pause in active if pause.gpu in (address, EVERY_GPU)}))
            for address in addresses
        }

    def add(self, gpus: list[str], job: str, seconds: float, holder: Holder = "operator") -> None:
        make_folder(self._folder)
        until = time.clock_gettime(time.CLOCK_BOOTTIME) + seconds
        for gpu in gpus or [EVERY_GPU]:
            pause = Pause(gpu, job, until, _boot(), holder, time.time(), _booted())
            replace_file(self._path(gpu, job), msgspec.json.encode(pause))

    def wait_for_release(self, gpus: list[str]) -> bool:
        """Waits until no worker has these GPUs, or any GPU, open. False if a stuck worker still has."""
        lock = ProbeLock(self._folder)
        marks: list[str | None] = [*gpus] or [None]
        return wait_until(lambda: not any(map(lock.is_marked, marks)), _RELEASE_SECONDS)

    def end(self, gpus: list[str], job: str) -> list[Pause]:
        """Ends the job's pauses of these GPUs, or all of its pauses, and sweeps out expired ones."""
        ended = []
        for path, pause in self._all().items():
            wanted = pause.job == job and (not gpus or pause.gpu in gpus)
            if wanted or pause.seconds_left <= 0:
                path.unlink(missing_ok=True)
            if wanted:
                ended.append(pause)
        return ended
