"""Pauses, and the command that makes them."""

import json
from concurrent.futures import ThreadPoolExecutor

from lanewatch.cli.main import main
from lanewatch.model.state import GpuState
from lanewatch.storage.pauses import Pauses
from lanewatch.storage.state_file import StateFile

GPU, OTHER = "0000:19:00.0", "0000:3b:00.0"


def pause(node, gpus):
    status = main(["pause", "--gpu", gpus, *map(str, node.options)])
    return status, {pause.gpu for pause in Pauses(node.folder / "run").active()}


def test_writers_of_one_pause_do_not_disturb_each_other(tmp_path):
    def renew(_):
        Pauses(tmp_path).add([GPU], "7", 600)
        return len(Pauses(tmp_path).active())

    with ThreadPoolExecutor(4) as writers:
        assert set(writers.map(renew, range(400))) == {1}
    assert len(list(tmp_path.iterdir())) == 1


def test_a_pause_ends_with_its_boot_and_not_with_another_id_for_it(tmp_path):
    def holds_with(**fields):
        Pauses(tmp_path).add([GPU], "7", 600)
        (file,) = tmp_path.iterdir()
        file.write_text(json.dumps(json.loads(file.read_text()) | fields))
        return bool(Pauses(tmp_path).active())

    assert holds_with(boot="a container's") and holds_with(booted=1e9)
    assert not holds_with(boot="an earlier one", booted=1e9)


def test_a_schedulers_pause_is_told_from_an_operators(tmp_path):
    pauses = Pauses(tmp_path)
    pauses.add([], "7", 600, "scheduler")
    pauses.add([GPU], "manual", 600)
    assert pauses.jobs_by_gpu([GPU, OTHER]) == {GPU: ("7", "manual"), OTHER: ("7",)}
    assert pauses.jobs_by_gpu([GPU, OTHER], "operator") == {GPU: ("manual",), OTHER: ()}


def test_a_pause_that_names_no_holder_is_an_operators(tmp_path):
    Pauses(tmp_path).add([GPU], "7", 600, "scheduler")
    (file,) = tmp_path.iterdir()
    file.write_text(json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "holder"}))
    assert Pauses(tmp_path).jobs_by_gpu([GPU], "operator") == {GPU: ("7",)}


def test_an_unknown_address_fails_and_the_known_ones_are_paused(node, capsys):
    node.add_gpu(GPU)
    assert pause(node, OTHER) == (3, set())
    assert f"no GPU is known at {OTHER}; there is {GPU}" in capsys.readouterr().err
    assert pause(node, f"{OTHER},{GPU}") == (3, {GPU})


def test_a_gpu_that_is_only_on_the_bus_or_only_in_the_state_can_be_paused(node):
    node.add_gpu(GPU)
    with StateFile(node.state_dir).edit() as gpus:
        gpus[OTHER] = GpuState(address=OTHER)
    assert pause(node, f"{OTHER},{GPU}") == (0, {GPU, OTHER})
