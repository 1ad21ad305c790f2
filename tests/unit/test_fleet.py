"""`lanewatch fleet` on files and on standard input. The fleets are simulated, with recorded noise."""

import codecs
import io
import json
import random
import re
import subprocess
import sys

import pytest

from lanewatch.cli.main import main
from lanewatch.config.reference import parse_reference
from tests.rigs import fleets
from tests.rigs.environment import FIXTURES, LANEWATCH, program
from tests.rigs.fleets import (
    ADDRESSES,
    DOWN,
    MEMORY,
    UP,
    check_output,
    compute,
    equip,
    healthy_fleet,
    relink,
    remove,
    scale,
)

FINDING = {"gpu": ADDRESSES[0], "kind": "link_errors", "severity": "warning", "summary": "Errors."}


@pytest.fixture
def fleet(tmp_path, capfd):
    def run(outputs, *words):
        """The exit status, and the JSON."""
        files = fleets.write(tmp_path / "nodes", outputs)
        status = main(["fleet", "--json", *map(str, (*files, *words))])
        return status, json.loads(capfd.readouterr().out)

    return run


def outliers(result):
    return [(each["node"], each["gpu"], each["kind"]) for each in result["outliers"]]


def statuses(result):
    return {row["node"]: row["status"] for row in result["nodes"]}


def faulty_fleet(**options):
    nodes = healthy_fleet(20, **options)
    nodes["gpu03"] = remove(nodes["gpu03"], 2)
    relink(nodes["gpu05"], 16, 8, gpu=1)
    scale(nodes["gpu07"], 0.58, MEMORY, gpu=7)
    scale(nodes["gpu09"], 0.85, DOWN, gpu=0)
    scale(nodes["gpu11"], 0.85, DOWN)
    scale(nodes["gpu12"], 0.85, MEMORY)
    nodes["gpu13"] = check_output("gpu13", driver="575.51", **options)
    return nodes


@pytest.mark.parametrize("options", [{}, {"host": fleets.NOISY}, {"host": fleets.NOISY, "probes": 30}])
def test_each_fault_is_an_outlier_and_nothing_else_is(fleet, options):
    status, result = fleet(faulty_fleet(**options))
    assert status == 1
    assert sorted(outliers(result)) == [
        ("gpu03", ADDRESSES[2], "gpu_missing"),
        ("gpu05", ADDRESSES[1], "lesser_link"),
        ("gpu07", ADDRESSES[7], "bandwidth"),
        ("gpu09", ADDRESSES[0], "bandwidth"),
        ("gpu11", None, "bandwidth"),
        ("gpu12", None, "bandwidth"),
        ("gpu13", None, "software"),
    ]
    order = list(statuses(result))
    assert order[:2] == ["gpu03", "gpu05"]
    assert order[6:9] == ["gpu13", "gpu01", "gpu02"]


def test_the_table_says_how_each_outlier_differs(printed):
    text = printed(faulty_fleet())
    for words in (
        f"One GPU is missing at {ADDRESSES[2]}: the node has 7, where like nodes have 8.",
        f"GPU {ADDRESSES[1]}: the link runs at Gen4 x8, where like nodes have Gen5 x16.",
        "All 8 GPUs: GPU->CPU bandwidth is 47.1 GB/s, 15% less than the 55.4 GB/s of like GPUs.",
        "The node runs driver 575.51, where 19 like nodes run 580.65.06.",
        "20 nodes with 159 GPUs: 7 outlier, 13 ok.",
    ):
        assert words in text


@pytest.fixture
def printed(tmp_path, capfd):
    def run(outputs, *words):
        main(["fleet", *map(str, (*fleets.write(tmp_path, outputs), *words))])
        return capfd.readouterr().out

    return run


def test_a_star_is_on_the_figure_that_is_slow(printed, tmp_path):
    nodes = {name: compute(output) for name, output in healthy_fleet(8, gpus=1).items()}
    for output in nodes.values():
        output["probes"][0]["readings"] |= {"compute_fp64": 32e12, "memory_write": 3200e9}
    for name, reading in (("gpu01", "compute_fp64"), ("gpu02", "compute_fp32"), ("gpu03", "memory_write")):
        scale(nodes[name], 0.5, [reading])
    scale(nodes["gpu04"], 0.9, ["compute_fp64"])
    nodes["gpu04"]["findings"] = [FINDING | {"kind": "compute_slow", "reading": "compute_fp64"}]
    nodes["gpu05"]["findings"] = [FINDING | {"kind": "bandwidth_intermittent", "reading": DOWN[0]}]
    text = printed(nodes, "--html", tmp_path / "fleet.html")
    stars = dict(re.findall(r"(?m)^(gpu\d+) .*\*(\S+(?: \w+)?)", text))
    assert stars == {"gpu01": "16.0 fp64", "gpu02": "30.0", "gpu03": "1,600 write", "gpu04": "28.8 fp64"}
    assert "FP64 speed is down to between 16.0 TFLOPS and 28.8 TFLOPS, and FP32 speed is down to 30.0" in text
    assert "<mark>16.0 fp64</mark>" in (tmp_path / "fleet.html").read_text()


def test_a_gpu_that_slowed_during_its_check_shows_the_slow_figure(printed):
    nodes = {name: compute(output) for name, output in healthy_fleet(3, gpus=1, probes=12).items()}
    for record in nodes["gpu01"]["samples"][4:]:
        record["readings"]["compute_fp32"] = 36e12
    nodes["gpu01"]["findings"] = [FINDING | {"kind": "compute_slow", "reading": "compute_fp32"}]
    assert re.findall(r"\*(\d\S+)", text := printed(nodes)) == ["36.0"] and "60.0 TFLOPS" not in text


def test_why_nodes_could_not_be_read_is_said_once(printed, tmp_path):
    text = printed(healthy_fleet(2), "--nodes", "gpu[01-05]", "--html", tmp_path / "fleet.html")
    assert "gpu03  unread\ngpu04  unread\ngpu05  unread\ngpu01" in text
    assert [each.count("Could not be read") for each in (text, (tmp_path / "fleet.html").read_text())] == [
        1,
        1,
    ]


def test_the_table_says_why_where_the_list_of_incidents_is_cut_short(printed):
    findings = [FINDING | {"kind": f"kind_{number}"} for number in range(20)]
    text = printed({"gpu01": check_output("gpu01") | {"findings": findings}}, "--nodes", "gpu[01-02]")
    assert "gpu02  unread\n    Could not be read: there is no output from it.\n" in text


@pytest.mark.parametrize("probes", [1, 30])
def test_noisy_hosts_among_quiet_ones_are_no_outliers(fleet, probes):
    nodes = healthy_fleet(10, probes=probes)
    for host in fleets.HOSTS:
        nodes |= healthy_fleet(40 if probes == 1 else 3, host.stem, host=host, probes=probes)
    status, result = fleet(nodes)
    assert (status, result["outliers"]) == (0, [])


def test_other_servers_and_other_models_are_types_of_their_own(fleet):
    nodes = (
        healthy_fleet(12, machine="Acme 800")
        | healthy_fleet(2, "four", gpus=4, machine="Acme 400")
        | healthy_fleet(3, "old", link=(16, 16), driver="535.1", machine="Acme 700")
        | healthy_fleet(1, "l40", model="NVIDIA L40S", link=(16, 8), machine="Acme 800")
    )
    status, result = fleet(nodes)
    assert (status, result["outliers"]) == (0, [])
    assert [each["nodes"] for each in result["types"]] == [12, 3, 2, 1]


def damaged(output, pick):
    gpus = pick.sample(range(8), pick.choice([1, 2, 4, 7]))
    if pick.random() < 0.5:
        for gpu in gpus:
            output = remove(output, gpu)
        return output
    for gpu in pick.choice([gpus, [None]]):
        relink(output, 16, 16, gpu)
    return output


@pytest.mark.parametrize("seed", range(12))
def test_a_lesser_copy_is_an_outlier_however_many_there_are_until_it_is_declared(fleet, tmp_path, seed):
    nodes, reference = (
        healthy_fleet(12, machine="Acme 800" if seed % 2 else None),
        tmp_path / "reference.yaml",
    )
    lesser = set(random.Random(seed).sample(sorted(nodes), max(1, seed)))
    nodes |= {name: damaged(nodes[name], random.Random(seed)) for name in lesser}

    def odd(*words):
        return {node for node, *_ in outliers(fleet(nodes, *words)[1])}

    assert odd("--save-reference", reference) == odd("--reference", reference) == lesser
    assert len(parse_reference(reference.read_bytes(), "")) == 1
    assert fleet(nodes, "--reference", fleets.confirm(reference))[0] == 0
    # The declaration is for those nodes, and hides no other that ends up like them.
    nodes["late"] = damaged(
        check_output("late", machine="Acme 800" if seed % 2 else None), random.Random(seed)
    )
    assert odd("--reference", reference) == {"late"}


def test_a_reference_shows_what_all_nodes_lack(fleet, tmp_path):
    reference = tmp_path / "reference.yaml"
    fleet({name: compute(equip(n)) for name, n in healthy_fleet(3).items()}, "--save-reference", reference)
    for change, words in (
        (lambda n: remove(n, 7), "has 7, where the reference has 8."),
        (lambda n: relink(n, 16, 16), "Gen4 x16, where the reference has Gen5 x16."),
        (lambda n: scale(n, 0.8, MEMORY), "GB/s of the reference."),
        (lambda n: compute(n, 45e12), "25% less than the"),
        (lambda n: equip(n, cards=3), "the node has 3, where the reference has 4."),
        (lambda n: equip(check_output("x", model="L40S")), "The reference has no node type with a L40S."),
    ):
        nodes = {name: change(equip(output)) for name, output in healthy_fleet(3).items()}
        assert fleet(nodes)[0] == 0
        status, result = fleet(nodes, "--reference", reference)
        assert (status, [words in each["summary"] for each in result["outliers"]]) == (1, [True] * 3)
    # These do not say what cards they have.
    assert set(statuses(fleet(healthy_fleet(2), "--reference", reference)[1]).values()) == {"unknown"}


def test_saving_again_keeps_what_was_declared(fleet, tmp_path):
    reference = tmp_path / "reference.yaml"
    fleet(healthy_fleet(3) | healthy_fleet(2, "four", gpus=4), "--save-reference", reference)
    declared = parse_reference(fleets.confirm(reference).read_bytes(), "")
    fleet(healthy_fleet(2, model="L40S"), "--reference", reference, "--save-reference", reference)
    assert parse_reference(reference.read_bytes(), "")[1:] == declared


def listing(output, passive, pci_id):
    """With a card that is set to `probe: false`."""
    return output | {"gpus": [{"address": passive, "health": "passive", "pci_id": pci_id}]}


@pytest.mark.parametrize("address", ["0000:01:00.0", ADDRESSES[7]])
def test_a_card_that_is_never_probed_is_neither_missed_nor_taken_for_a_gpu(fleet, address):
    nodes = healthy_fleet(5, pci_id="10de:2330")
    nodes["gpu01"] = listing(remove(nodes["gpu01"], 7), address, "10de:2330")
    nodes["gpu02"] = listing(nodes["gpu02"], "0000:01:00.0", "10de:1fb2")
    assert set(statuses(fleet(nodes)[1]).values()) == {"ok"}
    nodes["gpu03"] = listing(remove(nodes["gpu03"], 7), address, "10de:1fb2")
    assert outliers(fleet(nodes)[1]) == [("gpu03", ADDRESSES[7], "gpu_missing")]


def test_one_more_card_that_cannot_be_probed_is_missed_nowhere(fleet):
    nodes = healthy_fleet(4)
    nodes["gpu01"]["undecided"] = [{"gpu": "0000:01:00.0", "why": "no runtime"}]
    assert outliers(fleet(nodes)[1]) == []


def test_cards_drives_and_settings_are_held_to_those_of_the_same_server(fleet):
    nodes = {name: equip(output) for name, output in healthy_fleet(8, machine="Acme 800").items()}
    nodes["other"] = equip(check_output("other", machine="Apex 8"), cards=1, drives=1, acs="redirect")
    nodes["scratch"] = equip(check_output("scratch", machine="Acme 800"), drives=3)
    del nodes["gpu01"]["devices"][-1]["link"]
    nodes["gpu06"]["devices"][-1]["link"] = {"speed_gts": 2.5, "width": 4, "max_speed_gts": 16}
    assert fleet(nodes)[0] == 0
    del nodes["gpu02"]["devices"][1], nodes["gpu03"]["devices"][-1]
    nodes["gpu04"]["devices"][3]["link"] = {"speed_gts": 2.5, "width": 4}
    nodes["gpu05"]["settings"]["acs"] = "redirect"
    assert [(each["node"], each["summary"]) for each in fleet(nodes)[1]["outliers"]] == [
        ("gpu02", "One network card is missing at 0000:21:00.0: the node has 3, where like nodes have 4."),
        ("gpu03", "One NVMe drive is missing at 0000:41:00.0: the node has 1, where like nodes have 2."),
        (
            "gpu04",
            "The network card mlx5_3 (0000:23:00.0): the link runs at Gen1 x4, "
            "where like nodes have Gen5 x16.",
        ),
        ("gpu05", 'ACS is set to "redirect", but to "off" on 8 like nodes.'),
    ]


def test_compute_has_a_wider_margin(fleet):
    nodes = {name: compute(output) for name, output in healthy_fleet(5).items()}
    scale(nodes["gpu01"], 0.9, ["compute_fp32"])
    scale(nodes["gpu02"], 0.8, ["compute_fp32"], gpu=1)
    (outlier,) = fleet(nodes)[1]["outliers"]
    assert outlier["summary"].endswith(
        "FP32 speed is 48.0 TFLOPS, 20% less than the 60.0 TFLOPS of like GPUs."
    )


def test_gpus_behind_a_switch_are_held_to_each_other(fleet):
    nodes = healthy_fleet(5)
    for output in nodes.values():
        for gpu in range(4):
            for record in fleets.records(scale(output, 0.87, UP + DOWN, gpu), gpu):
                record["links"] = [record["link"]] * 2
    scale(nodes["gpu01"], 0.87, DOWN, gpu=7)
    assert outliers(fleet(nodes)[1]) == [("gpu01", ADDRESSES[7], "bandwidth")]


@pytest.mark.parametrize("gpus", [1, 4])
@pytest.mark.parametrize("seed", range(4))
def test_gpus_that_fade_under_load_are_outliers_however_many_of_a_node_do(fleet, gpus, seed):
    pick, nodes = random.Random(seed), healthy_fleet(10, gpus=gpus)
    for output in nodes.values():
        fleets.load(compute(output), 600e12 * pick.uniform(0.88, 1), seconds=pick.choice([3, 60]))
    assert fleet(nodes)[0] == 0
    fleets.load(nodes["gpu02"], 600e12 * pick.uniform(0.1, 0.7))
    fleets.load(nodes["gpu05"], 600e12 * pick.uniform(0.1, 0.7), gpu=0)
    fleets.load(compute(nodes["gpu07"], 30e12), 300e12)
    status, result = fleet(nodes)
    whole = None if gpus > 1 else ADDRESSES[0]
    expected = [("gpu02", whole, "load"), ("gpu05", ADDRESSES[0], "load"), ("gpu07", whole, "compute")]
    assert (status, sorted(outliers(result))) == (1, expected)
    assert ["gpu02", "gpu05"] in [each["nodes"] for each in result["incidents"]]


@pytest.mark.parametrize("seed", range(6))
def test_an_incident_gives_no_node_the_cause_of_another(fleet, seed):
    pick, nodes, causes = random.Random(seed), healthy_fleet(20, gpus=1), {}
    for number, name in enumerate(pick.sample(list(nodes), 5)):
        scale(nodes[name], 0.5, MEMORY)
        causes[name] = cause = pick.choice(["Heat.", "A clock.", None])
        slow = {
            "kind": "bandwidth_regression",
            "reading": MEMORY[0],
            "next_step": f"{cause} See GPU {number}.",
        }
        nodes[name]["findings"] = [FINDING | slow | {"cause": cause}] if cause else []
    incidents = fleet(nodes)[1]["incidents"]
    assert {name: each.get("cause") for each in incidents for name in each["nodes"]} == causes
    assert len(incidents) == len(set(causes.values()))


@pytest.mark.parametrize(("other", "cause"), [("Heat.", "Heat."), ("A clock.", "On gpu01: Heat.")])
def test_an_incident_says_whose_cause_it_gives_where_one_remedy_has_several(fleet, other, cause):
    nodes = healthy_fleet(5, gpus=1)
    for name, own in (("gpu01", "Heat."), ("gpu02", other)):
        nodes[name]["findings"] = [FINDING | {"cause": own}]
    assert [each["cause"] for each in fleet(nodes)[1]["incidents"]] == [cause]


def test_a_rollout_is_one_incident_and_buries_no_other(printed):
    nodes = healthy_fleet(20, gpus=2)
    slow = FINDING | {"kind": "bandwidth_regression", "reading": DOWN[0], "cause": "The driver."}
    for name in list(nodes)[:12]:
        findings = [slow | {"gpu": gpu, "summary": f"Slow on {name}."} for gpu in ADDRESSES[:2]]
        nodes[name] = scale(check_output(name, gpus=2, driver="2.0"), 0.107, DOWN) | {"findings": findings}
    relink(nodes["gpu17"], 32, 8, gpu=0)["findings"] = [FINDING | {"kind": "link_width_degraded"}]
    lines = printed(nodes).splitlines()
    assert lines[:5] == [
        "12 nodes: GPU->CPU fell to 5.9 GB/s with driver 2.0. [warning]",
        "    Nodes: gpu[01-12]",
        "    Cause: The driver.",
        f"gpu17: A link lost lanes on the way to GPU {ADDRESSES[0]}. [warning]",
        "",
    ]
    rows = [line for line in lines[6:] if line.startswith("gpu")]
    assert (rows[0].split()[0], "*Gen5" in rows[0], rows[1].count("*"), "*5.9" in rows[1]) == (
        "gpu17",
        True,
        1,
        True,
    )


@pytest.mark.parametrize(
    "doubt",
    [
        {"health": "unknown"},
        {"undecided": [{"gpu": "node", "why": "the passive worker crashed"}]},
        {"probes": [{"time": 1, "gpu": ADDRESSES[0], "readings": {}}]},
    ],
)
def test_a_node_in_doubt_is_not_ok(fleet, doubt):
    status, result = fleet({"a": check_output("a", gpus=1) | doubt})
    assert (status, statuses(result)) == (3, {"a": "unknown"})


def test_nodes_names_those_that_are_expected(fleet):
    nodes = healthy_fleet(3) | {"other": remove(check_output("other"), 0)}
    assert fleet(nodes, "--nodes", "GPU[01-03].example.org")[0] == 0
    status, result = fleet(nodes, "--nodes", "gpu[02-04]")
    assert (status, statuses(result)) == (3, {"gpu04": "unread", "gpu02": "ok", "gpu03": "ok"})


@pytest.mark.parametrize(("layout", "names"), fleets.LAYOUTS)
@pytest.mark.parametrize("uuid", [{}, {"uuid": None}])
def test_a_node_is_named_by_the_part_of_its_path_that_differs(fleet, tmp_path, layout, names, uuid):
    files = fleets.write(tmp_path, {name: check_output(name, **uuid) for name in names}, layout)
    assert statuses(fleet({}, *files)[1]) == dict.fromkeys(names, "ok")
    assert statuses(fleet({}, files[0], "--nodes", names[0])[1]) == {names[0]: "ok"}


def test_a_fault_that_many_nodes_share_is_no_design(fleet):
    nodes = healthy_fleet(10)
    for name in ("gpu01", "gpu02", "gpu03"):
        nodes[name] = remove(nodes[name], 0)
    for name in ("gpu04", "gpu05", "gpu06", "gpu07", "gpu08", "gpu09"):
        scale(nodes[name], 0.8, MEMORY)
    assert [name for name, status in statuses(fleet(nodes)[1]).items() if status == "ok"] == ["gpu10"]


def test_two_nodes_are_enough(fleet):
    nodes = {"a": remove(check_output("a"), 0), "b": scale(check_output("b"), 0.8, MEMORY)}
    assert outliers(fleet(nodes)[1]) == [("a", ADDRESSES[0], "gpu_missing"), ("b", None, "bandwidth")]


def test_a_whole_node_on_lesser_links_and_a_card_of_another_model(fleet):
    nodes = healthy_fleet(5)
    relink(nodes["gpu02"], 16, 16)
    nodes["gpu04"]["probes"][3]["model"] = "NVIDIA H100 PCIe"
    assert outliers(fleet(nodes)[1]) == [
        ("gpu04", ADDRESSES[3], "other_model"),
        ("gpu02", None, "lesser_link"),
    ]


def test_one_probe_cannot_blame_uploads_or_large_downloads_alone_but_many_can(fleet):
    for probes, expected in ((1, []), (30, ["gpu01", "gpu02"])):
        nodes = healthy_fleet(5, probes=probes)
        scale(nodes["gpu01"], 0.5, UP, gpu=0)
        scale(nodes["gpu02"], 0.85, DOWN[:1], gpu=0)
        assert [node for node, *_ in outliers(fleet(nodes)[1])] == expected


@pytest.mark.parametrize(("busy", "expected"), [(0.1, ["gpu01"]), (0.9, [])])
def test_a_loss_in_large_transfers_both_ways_counts_on_a_calm_host(fleet, busy, expected):
    nodes = healthy_fleet(5, probes=30, host_busy_ratio=busy)
    scale(nodes["gpu01"], 0.6, (UP[0], DOWN[0]), gpu=0)
    assert [node for node, *_ in outliers(fleet(nodes)[1])] == expected


def test_a_busy_gpu_is_not_missing_and_not_ok(fleet):
    nodes = healthy_fleet(4)
    nodes["gpu02"] = remove(nodes["gpu02"], 0) | {"undecided": [{"gpu": ADDRESSES[0], "why": "busy"}]}
    status, result = fleet(nodes)
    assert (status, result["outliers"], result["nodes"][0]["status"]) == (3, [], "unknown")


def test_a_finding_fails_the_fleet_unless_it_is_info(fleet):
    for severity, expected in (("info", 0), ("warning", 1)):
        finding = FINDING | {"kind": "of_a_later_version", "severity": severity}
        assert fleet(healthy_fleet(2) | {"x": check_output("x") | {"findings": [finding]}})[0] == expected


def test_the_output_of_the_first_release_is_read(capfd):
    """lanewatch 0.1.0 wrote it, on a simulated node with one GPU that had lost lanes."""
    assert main(["fleet", "--json", str(FIXTURES / "check-0.1.0.json")]) == 1
    (row,) = json.loads(capfd.readouterr().out)["nodes"]
    assert (row["gpus"][0]["link"], row["findings"][0]["kind"]) == ("Gen5 x8", "link_width_degraded")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:30], "cut short"),
        (lambda data: b"", "empty"),
        (lambda data: data + data, "not one whole result"),
        (lambda data: data + data[:99], "not one whole result"),
        (lambda data: data.replace(b"HBM3", b"\xae"), "not UTF-8"),
        (lambda data: data.decode().encode("utf-16"), "not UTF-8"),
        (lambda data: b"bash: lanewatch: command not found\n", "command not found"),
        (lambda data: b'{"running": true, "gpus": []}', "not the output of `check --json`"),
        (lambda data: b"gpu01: " + data, "standard input"),
        (lambda data: b'{"x":' + b"[" * 100_000 + b"}", "not one whole result"),
        (lambda data: data + b" " * (17 << 20), "over 16 MiB"),
    ],
)
def test_a_node_that_cannot_be_read_is_listed_with_the_cause(fleet, tmp_path, damage, cause):
    (tmp_path / "bad.json").write_bytes(damage(json.dumps(check_output("bad")).encode()))
    status, result = fleet(healthy_fleet(2), tmp_path / "bad.json", tmp_path / "absent.json")
    absent, bad, *good = result["nodes"]
    assert (status, bad["status"], [row["status"] for row in good]) == (3, "unread", ["ok", "ok"])
    assert cause in bad["unread"]
    assert "No such file" in absent["unread"]


@pytest.mark.parametrize(
    "banner",
    [
        codecs.BOM_UTF8 + b"Welcome to gpu01!\n",
        "Universit\xe4t\n".encode("latin-1"),
        b"{ Authorised users only }\n",
        b'{"motd": "hello"}\n{"',
        b"[sudo] password for ann: ",
        b"Password: ",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(fleet, tmp_path, banner):
    output = check_output("x")
    text = json.dumps(output, indent=2, sort_keys=True).replace("\n", "\r\n").encode()
    (tmp_path / "x.txt").write_bytes(banner + text + b"\n" + banner)
    assert fleet({}, tmp_path / "x.txt") == fleet({"x": output})


def test_two_files_of_one_node_are_refused(tmp_path, capfd):
    files = [fleets.write(tmp_path / folder, healthy_fleet(1))[0] for folder in "ab"]
    assert main(["fleet", *map(str, files)]) == 3
    assert "both node gpu01" in capfd.readouterr().err


@pytest.mark.parametrize("tool", ["pdsh", "clush"])
def test_the_output_of_a_parallel_shell(tmp_path, tool):
    """The real tools run a local command in place of ssh."""
    nodes = healthy_fleet(3, probes=30, host=fleets.NOISY)
    nodes["gpu02"] = remove(nodes["gpu02"], 4)
    fleets.write(tmp_path, nodes)
    command = [program(tool), "-R", "exec", "-w", "gpu[01-04]", "cat", f"{tmp_path}/%h.json"]
    output = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    answer = subprocess.run([*LANEWATCH, "fleet", "-", "--json"], input=output.stdout, capture_output=True)
    result = json.loads(answer.stdout)
    assert statuses(result) == {"gpu02": "outlier", "gpu04": "unread", "gpu01": "ok", "gpu03": "ok"}
    assert "No such file" in result["nodes"][1]["unread"]


@pytest.fixture
def piped(fleet, monkeypatch):
    def run(text, *words):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        status, result = fleet({}, "-", *words)
        return status, statuses(result)

    return run


def labelled(label, **fields):
    return f"{label}: {json.dumps(check_output(label, gpus=1) | fields)}\n"


@pytest.mark.parametrize(
    "complaint",
    [
        "clush: gpu[06-08]: command timeout",
        "clush: gpu[06-07,08] (3): exited with exit code 255",
        "pdsh@head: gpu06: command timeout\ngpu[07-08]: bash: not found",
    ],
)
def test_a_node_that_only_the_tool_mentions_is_unread(piped, complaint):
    hung = dict.fromkeys(("gpu06", "gpu07", "gpu08"), "unread")
    assert piped(labelled("gpu01") + complaint) == (3, hung | {"gpu01": "ok"})


def test_the_tasks_of_srun_are_named_after_their_hosts(piped):
    lines = "srun: job 7 queued and waiting for resources\n"
    lines += "".join(labelled(f"{task:2}", node=f"gpu{task}") for task in range(12) if task not in (3, 5))
    lines += "srun: error: gpu5: task 5: Exited with exit code 127\n"
    status, nodes = piped(lines)
    assert (status, len(nodes), nodes["gpu0"], nodes["gpu5"], nodes["3"]) == (3, 12, "ok", "unread", "unread")


def test_a_line_of_no_node_is_no_all_clear_unless_the_nodes_are_named(piped):
    text = labelled("gpu01") + "\nsrun: Job step aborted: Waiting up to 32 seconds\n"
    assert [piped(text, *words)[0] for words in ((), ("--nodes", "gpu01"))] == [3, 0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lambda: json.dumps(check_output("x")), "`node: line`"),
        (lambda: "".join(f"n{number}: x\n" for number in range(60_000)), "over 50,000 nodes"),
        (lambda: "clush: n[1-3000000]: command timeout", "more than 50,000 nodes"),
    ],
)
def test_input_without_node_names_or_with_too_many_is_refused(monkeypatch, capfd, text, cause):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text().encode())))
    assert main(["fleet", "-"]) == 3
    assert cause in capfd.readouterr().err


def test_outside_text_stays_text(fleet, tmp_path, capfd):
    hostile = '<script>alert(1)</script>\x1b[2J\n- x: "'
    nodes = healthy_fleet(2, model=hostile, driver=hostile)
    nodes["gpu01"]["findings"] = [FINDING | {"summary": hostile, "cause": hostile}]
    page, reference = tmp_path / "fleet.html", tmp_path / "reference.yaml"
    main(
        ["fleet", *map(str, (*fleets.write(tmp_path, nodes), "--html", page, "--save-reference", reference))]
    )
    assert "\x1b" not in capfd.readouterr().out
    assert "<script" not in page.read_text()
    assert "&lt;script" in page.read_text()
    assert parse_reference(reference.read_bytes(), "")[0].gpus[0].model.split() == hostile.split()


def test_a_saved_reference_describes_the_healthy_nodes_of_each_type(fleet, tmp_path):
    sick = check_output("sick", model="Sick") | {"findings": [FINDING]}
    nodes = faulty_fleet() | healthy_fleet(3, "l40", gpus=4, model="L40S", link=(16, 16)) | {"sick": sick}
    fleet(nodes, "--save-reference", tmp_path / "reference.yaml")
    (h100,), (l40,) = (each.gpus for each in parse_reference((tmp_path / "reference.yaml").read_bytes(), ""))
    assert (h100.count, h100.link.width, h100.addresses) == (8, 16, ADDRESSES)
    assert (h100.bandwidth["device_to_host"], l40.bandwidth["device_to_host"]) == (55.4e9, 27.7e9)
    assert (l40.model, l40.count, l40.link.speed_gts) == ("L40S", 4, 16)
