"""What must hold while jobs come and go, so that probes and passive signals see a fault in turns."""

import random

import pytest

from tests.rigs.history import GPU
from tests.rigs.sick_gpu import FAULTS, SIBLING, SickGpu

# `accept` does not quiet these.
NEVER_MEANT = ("a power brake", "wrong bytes")
CLOCKS = ("a capped memory clock", "a stuck core clock", "a failed fan")


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("seed", range(3))
def test_one_fault_is_one_finding_that_stays_ended_once_accepted(name, seed):
    gpu = SickGpu(f"{name} {seed}").bear([name], hours=12)
    pages = gpu.pages
    assert len(gpu.faults) == len({kind for kind, _ in pages}) == 1
    assert len(pages) == len(set(pages)) and not gpu.gpus[SIBLING].findings
    gpu.accept()
    assert (gpu.bear([name], hours=12).pages == pages) == (name not in NEVER_MEANT)


@pytest.mark.parametrize("name", CLOCKS)
@pytest.mark.parametrize("first", [True, False], ids=["in a job", "at rest"])
def test_a_clock_and_what_it_slows_are_one_finding_however_long_only_one_could_be_seen(name, first):
    gpu = SickGpu(name).bear([name], hours=10, busy=first).bear([name], hours=3, busy=not first)
    assert len(gpu.faults) == 1


@pytest.mark.parametrize("name", CLOCKS)
@pytest.mark.parametrize("seed", range(3))
def test_a_clock_fault_that_comes_and_goes_is_one_finding(name, seed):
    assert len(SickGpu(f"{name} {seed}").bear([name], hours=24, share=0.5).faults) == 1


@pytest.mark.parametrize("name", [*CLOCKS[1:], "a power brake"])
def test_a_clock_that_was_seen_well_meanwhile_is_a_second_fault(name):
    first = "slow matrix units"
    gpu = SickGpu(name).bear([first], hours=2, busy=False).bear([first], hours=3, busy=True)
    gpu.bear([first, name], hours=2, busy=True).bear([first, name], hours=1, busy=False)
    assert len(gpu.faults) == 2


def test_accept_holds_for_a_loss_that_was_last_seen_beside_a_job():
    gpu = SickGpu(1, beside_jobs=1.0).bear(["slow CPU->GPU"], hours=1, busy=False)
    gpu.bear(["slow CPU->GPU"], hours=8, busy=True).accept()
    assert len(gpu.bear(["slow CPU->GPU"], hours=2, busy=False).pages) == 1


@pytest.mark.parametrize("seed", range(16))
def test_a_fault_outlasts_the_repair_of_another(seed):
    chance = random.Random(seed)
    repaired, lasting = chance.sample([name for name in FAULTS if name != "wrong bytes"], 2)
    gpu = SickGpu(seed).bear([repaired], hours=chance.choice([0, 6])).bear([repaired, lasting], hours=8)
    assert gpu.faults and gpu.bear([lasting], hours=12).faults
    assert not gpu.bear([], hours=24).gpus[GPU].findings


@pytest.mark.parametrize("name", CLOCKS[1:])
def test_short_jobs_add_up_to_show_a_clock_well(name):
    gpu = SickGpu(name).bear(["slow memory"], hours=3, busy=False)
    for _ in range(12):
        gpu.bear(["slow memory"], hours=0.25, busy=True).bear(["slow memory"], hours=0.25, busy=False)
    assert len(gpu.bear(["slow memory", name], hours=3, busy=True).pages) == 2


def test_heat_does_not_join_a_loss_that_a_cool_card_showed():
    gpu = SickGpu(1, beside_jobs=0).bear(["slow memory"], hours=6, busy=False)
    assert len(gpu.bear(["slow memory", "a failed fan"], hours=2, busy=True).pages) == 2


@pytest.mark.parametrize("name", [name for name in FAULTS if name != "a lock that was left"])
def test_a_fault_of_some_hours_a_day_pages_twice_at_most(name):
    gpu, busy = SickGpu(name), name in (*CLOCKS, "a power brake")
    for _ in range(4):
        gpu.bear([name], hours=3, busy=busy).bear([], hours=21, busy=busy)
    assert 1 <= len(gpu.pages) <= 2


def test_a_cap_that_is_lifted_on_all_but_one_gpu_pages_once():
    name = "a power limit that slows a probe"
    gpu = SickGpu(1).bear([name], hours=4, busy=False, sibling=[name])
    assert len(gpu.bear([name], hours=4, busy=False).pages) == 1


@pytest.mark.parametrize("name", [*CLOCKS, "a low power limit"])
def test_a_repair_ends_what_was_accepted(name):
    gpu = SickGpu(name).bear([name], hours=4, busy=True)
    gpu.accept()
    assert not gpu.bear([name], hours=4, busy=True).bear([], hours=26, busy=True).faults
    assert gpu.bear([name], hours=4, busy=True).faults
