"""What must hold for any history. The faults are simulated, on real probes of healthy hosts."""

import random
from itertools import islice
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from lanewatch.config.schema import DetectionSettings
from lanewatch.model.finding import SEVERITY_RANK
from lanewatch.model.record import COMPUTE_READINGS, MEMORY_READINGS
from tests.rigs.history import DOWN, DOWN_BOTH, GPU, UP, UP_BOTH, History, link, scaled
from tests.rigs.hosts import hosts, resampled
from tests.rigs.scenarios import ADDRESSES, BOTH, DUPLEX, PAGEABLE

HOSTS = hosts(("h100-quiet", "h100-noisy-neighbours", "h100-dipping-host"))
# What is slowed, the least loss that must be raised, and the subject that it is raised under.
FAULTS = [
    (DOWN_BOTH, 0.07, DOWN),
    (BOTH, 0.07, DOWN),
    (UP_BOTH, 0.3, UP),
    ((DOWN,), 0.15, DOWN),
    ((UP, DOWN), 0.45, DOWN),
    (DUPLEX, 0.62, "duplex"),
    (PAGEABLE, 0.8, "pageable"),
    (tuple(MEMORY_READINGS), 0.07, "memory"),
    (tuple(COMPUTE_READINGS), 0.15, "compute"),
]
seeded = pytest.mark.parametrize("seed", range(2 * len(FAULTS)))


class Case(NamedTuple):
    before: list
    after: list
    readings: tuple
    loss: float
    subject: str
    chance: random.Random

    def slowed(self, loss=None):
        return [
            scaled(record, 1 - (self.loss if loss is None else loss), self.readings) for record in self.after
        ]

    def run(self, records=None, **settings):
        return History(**settings).feed(self.before).feed(self.slowed() if records is None else records)


def case(seed):
    chance = random.Random(seed)
    readings, least, subject = FAULTS[seed % len(FAULTS)]
    fields = {
        "link": link(upper_visible=chance.random() < 0.5),
        "links": (),
        "model": "Simulated",
        "uuid": "a",
    }
    computed = dict.fromkeys(COMPUTE_READINGS, 60e12)
    records = [
        replace(record, gpu=GPU, software={}, readings=record.readings | computed, **fields)
        for record in islice(resampled(chance.choice(HOSTS).usual, chance), 170)
    ]
    return Case(
        records[:40], records[40:], readings, least + (0.9 - least) * chance.random() ** 2, subject, chance
    )


def gravity(history, subject=None):
    findings = [history.gpu.finding_about(subject)] if subject else history.gpu.findings
    return max((SEVERITY_RANK[finding.severity] for finding in findings if finding), default=0)


@seeded
def test_one_lasting_fault_is_raised_once(seed):
    history = case(seed).run()
    assert (len(history.pages), gravity(history, case(seed).subject) > 0) == (1, True)


@seeded
def test_a_deeper_or_longer_loss_never_ends_milder(seed):
    fault = case(seed)
    losses = sorted(fault.chance.uniform(0, 0.95) for _ in range(3))
    by_depth = [gravity(fault.run(fault.slowed(loss))) for loss in losses]
    history, by_length = fault.run([]), []
    for record in fault.slowed():
        by_length.append(gravity(history.feed(record)))
    assert (by_depth, by_length) == (sorted(by_depth), sorted(by_length))


@seeded
def test_a_loss_that_deepens_every_night_stops_paging(seed):
    fault = case(seed)
    history, day = fault.run(), fault.slowed(FAULTS[seed % len(FAULTS)][1])[:100]
    pages = [len(history.feed(fault.slowed(0.9)[:30]).feed(day).pages) for _ in range(5)]
    assert pages[2] == pages[-1] <= 4


@seeded
def test_time_without_probes_clears_nothing(seed):
    fault = case(seed)
    wrong = replace(fault.after[0], **{fault.chance.choice(["corrupt_bytes", "wrong_results"]): 1})
    clean = [replace(record, corrupt_bytes=0, wrong_results=0) for record in fault.after]
    history = fault.run([wrong, clean[0]]).feed(clean[1], gap=fault.chance.uniform(1, 60) * 86400)
    assert gravity(history.feed(clean))


@seeded
def test_a_fault_that_follows_a_harmless_spell_is_raised_all_the_same(seed):
    fault = case(seed)
    spell = [scaled(record, 0.8, (UP, DOWN)) for record in fault.after[:10]]
    assert gravity(fault.run(spell + fault.slowed())) >= gravity(fault.run())


@seeded
def test_a_sibling_never_hides_a_fault(seed):
    fault = case(seed)
    theirs = fault.chance.choice((fault.after, fault.slowed(), fault.slowed(0.9)))
    pairs = zip(fault.before + fault.slowed(), fault.before + theirs, strict=True)
    both = [record for own, other in pairs for record in (own, replace(other, gpu=ADDRESSES[1], uuid="b"))]
    assert gravity(History().feed(both, gap=150)) >= gravity(fault.run())


@seeded
def test_a_second_fault_never_hides_the_first(seed):
    fault = case(seed)
    readings, least, _ = fault.chance.choice(
        [each for each in FAULTS if not set(each[0]) & set(fault.readings)]
    )
    history = fault.run([scaled(record, 1 - least, readings) for record in fault.slowed()])
    assert gravity(history) >= gravity(fault.run())
    # Only a slow direction may speak for another reading, and then it is repaired first.
    assert gravity(history, fault.subject) or gravity(history.feed(fault.slowed()), fault.subject)


@seeded
def test_taking_evidence_away_never_makes_well(seed):
    fault = case(seed)
    history = fault.run()

    def thinned(record):
        kept = {name: figure for name, figure in record.readings.items() if fault.chance.random() < 0.5}
        blank = {name: None for name in ("link", "host_busy_ratio", "model") if fault.chance.random() < 0.3}
        return replace(record, readings=kept, **blank)

    assert all(gravity(history.feed(thinned(record)), fault.subject) for record in fault.slowed())


@seeded
def test_accept_ends_only_what_it_named_and_that_stays_ended(seed):
    fault = case(seed)
    history = fault.run()
    history.accept(named=fault.chance.random() < 0.5)
    assert len(history.feed(fault.slowed()).pages) == 1 and not gravity(history)
    other = COMPUTE_READINGS if fault.subject == "memory" else MEMORY_READINGS
    assert gravity(history.feed([scaled(record, 0.85, other) for record in fault.slowed()[:8]]))


@seeded
def test_a_setting_changes_only_the_findings_that_its_comment_names(seed):
    fault = case(seed)
    # This GPU has no like, and each rating or link bears on its own readings.
    settings = {"sibling_transfer_loss": fault.chance.random(), "sibling_memory_loss": fault.chance.random()}
    settings["least_link_share" if fault.subject in ("memory", "compute") else "least_memory_share"] = 0.3
    assert fault.run(detection=DetectionSettings(**settings)).changes == fault.run().changes


@pytest.mark.parametrize("healthy", range(1, 40))
def test_no_low_probe_of_a_steady_gpu_is_an_all_clear(healthy):
    chance = random.Random(healthy)
    readings, least, _ = chance.choice(
        [each for each in FAULTS if each[0] in (DOWN_BOTH, BOTH) or each[2] == "memory"]
    )
    records = list(islice(resampled(HOSTS[0].usual, chance), healthy + 12))
    records = [replace(record, gpu=GPU, host_busy_ratio=chance.choice((0.1, 0.9))) for record in records]
    history, left = History().feed(records[:healthy]), 1 - chance.uniform(least, 0.3)
    for record in records[healthy:]:
        judgement = history.feed(scaled(record, left, readings), gap=1).judgement
        assert judgement.suspicious or not judgement.conclusive or history.pages
