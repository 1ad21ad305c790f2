"""Findings, fleets and peers through the rules. Cases that cannot affect each other share a run."""

import re

import msgspec
import pytest

from lanewatch.config.schema import Config
from lanewatch.detect.policy import policy_of
from lanewatch.model.record import DIRECTIONS, DOWN, MEMORY_READINGS, ProbeRecord
from tests.rigs.environment import RECORDINGS, REPOSITORY
from tests.rigs.simulated_fleet import ALWAYS, END, SUFFIXES, Fleet, Gpu

FLEET, PEERS, SLOW = "LanewatchFleetDegraded", "LanewatchSlowerThanPeers", "LanewatchGpuToCpuSlow"
FINDING, DEVICE = "LanewatchGpuFinding", "LanewatchDeviceFinding"


@pytest.fixture
def fleet(tmp_path):
    return Fleet(tmp_path)


def degrade(gpus, **finding):
    for gpu in gpus:
        gpu.finding(**finding)


def peers(fleet, **labels):
    for gpu in fleet.add(5, labels=labels):
        gpu.reads()


def test_new_words_or_a_new_driver_are_no_new_alert_even_beside_the_old_ones(fleet):
    reworded, upgraded = fleet.add(2)
    reworded.finding(during=range(12), summary="6 GB/s.").finding(during=range(10, END), summary="4 GB/s.")
    upgraded.finding().export("gpu_info", during=range(10, END), model="H100", driver="2")
    fleet.expect(SLOW, ALWAYS, ALWAYS).check()


def test_a_kind_that_is_newer_than_the_rules_pages_by_its_severity(fleet):
    for gpu, (severity, suffix) in zip(fleet.add(3), SUFFIXES.items(), strict=True):
        gpu.finding("tomorrows_fault", severity, reading="tomorrows_reading").finding(severity=severity)
        gpu.node.device_finding(severity=severity)
        for name in (FINDING, SLOW, DEVICE):
            fleet.expect(name + suffix, ALWAYS, severity=severity, team="hpc").expect(name + suffix, ALWAYS)
    fleet.check()


def test_a_network_cards_finding_outlasts_a_reboot_and_counts_as_no_gpus(fleet):
    for gpu in fleet.add(6, reachable={*range(10), *range(40, END)}, labels={"class": "big"}):
        gpu.node.device_finding(during=range(60))
    fleet.expect(DEVICE, *[range(60)] * 6).expect(FINDING).expect(FLEET).check()
    assert "n0 network card mlx5_3: Lost lanes." in fleet.text(DEVICE)


def test_a_card_is_named_once(fleet):
    (gpu,) = fleet.add(1)
    gpu.node.device_finding(summary="mlx5_3, slot 4: Lost lanes.")
    fleet.expect(DEVICE, ALWAYS).check()
    assert "n0 network card mlx5_3, slot 4: Lost lanes." in fleet.text(DEVICE)


def test_a_finding_of_the_node_itself_names_no_gpu(fleet):
    Gpu(fleet.add(1)[0].node, "node", {}).finding("unlike_reference", summary="It has 7 GPUs.")
    assert '"n0: It has 7 GPUs."' in fleet.text(FINDING)


@pytest.mark.parametrize("driver", ["", "6.2"], ids=["never probed", "probed before"])
def test_a_missing_runtime_on_many_nodes_blames_no_driver_and_says_what_to_install(fleet, driver):
    gpus = fleet.add(8, model="Radeon", driver=driver, kernel=driver)
    degrade(gpus, kind="probe_failing", severity="warning", next_step="Install rocm-opencl-runtime.")
    text = fleet.text(FLEET + "Warning", 40)
    assert '"Probes fail on 8 GPUs in 8 nodes."' in text and "driver" not in text
    assert "Install rocm-opencl-runtime." in text and "lanewatch.html#probe_failing" in text


def test_switching_off_pcs_neither_ends_a_fleet_alert_nor_makes_one(fleet):
    degrade(fleet.add(6, reachable=range(10), labels={"job": "sick"}))
    degrade(fleet.add(5))
    fleet.add(21, reachable=range(10))
    fleet.expect(FLEET, ALWAYS).expect(FLEET, ALWAYS, job="sick").check()


def test_what_makes_no_fleet_alert(fleet):
    degrade(fleet.add(4, gpus=4, labels={"job": "few nodes"}))
    degrade(fleet.add(6, labels={"job": "corruption"}), kind="data_corruption", reading=DOWN)
    degrade(fleet.add(6, labels={"job": "wrong results"}), kind="wrong_results")
    degrade(fleet.add(6, labels={"job": "info"}), kind="host_side_slow", severity="info")
    degrade(fleet.add(3, labels={"job": "two symptoms"}))
    degrade(fleet.add(3, labels={"job": "two symptoms"}), kind="link_errors")
    for cluster in ("east", "west"):
        degrade(fleet.add(3, labels={"job": "two clusters", "cluster": cluster}))
    fleet.expect(FLEET).expect(FLEET + "Warning").check()


@pytest.mark.parametrize(
    ("rollout", "named"),
    [
        ({"driver": "2"}, "driver 2"),
        ({"kernel": "6.8"}, "kernel 6.8"),
        ({"driver": "2", "kernel": "6.8"}, "driver 2 and kernel 6.8"),
    ],
)
def test_the_fleet_alert_names_what_changed(fleet, rollout, named):
    fleet.add(6)
    degrade(fleet.add(6, gpus=2, **rollout))
    assert f"degraded on 12 GPUs in 6 nodes. In common: {named}." in fleet.text(FLEET)


def test_a_fault_of_one_rare_model_is_a_fleet_alert(fleet):
    fleet.add(6, gpus=4)
    degrade(fleet.add(5, model="A100"), severity="warning")
    fleet.expect(FLEET + "Warning", ALWAYS, severity="warning").check()


def test_a_fleet_alert_goes_to_each_team_with_nodes_in_it(fleet):
    for team in ("hpc", "vision"):
        degrade(fleet.add(3, driver="2", labels={"team": team}))
        fleet.expect(FLEET, ALWAYS, team=team, routing_labels=f"team={team};")
    fleet.add(6)
    degrade(fleet.add(1, labels={"team": "bystander"}))
    fleet.expect(FLEET, team="bystander").check()


def test_the_last_nodes_of_a_rollback_stay_under_the_fleet_alert_for_half_an_hour(fleet):
    for place, gpu in enumerate(fleet.add(6)):
        gpu.finding(during=range(10 + 3 * place))
    degrade(fleet.add(5, labels={"job": "missed"}), during=range(10))
    degrade(fleet.add(1, labels={"job": "missed"}))
    # Prometheus 2 counts the first instant of a range, and 3 does not.
    fleet.expect(FLEET, range(25), job="gpu-health").expect(FLEET, range(39), unsure={39}, job="missed")
    fleet.expect(SLOW, unrelated="true").check()


def test_a_new_fault_on_other_software_is_no_part_of_a_fleet_alert_and_stays_one_alert(fleet):
    earlier, later, *_ = fleet.add(8)
    earlier.finding()
    later.finding(during=range(10, END))
    degrade(fleet.add(6, driver="2"), during=range(5, 20))
    fleet.expect(SLOW, ALWAYS, instance="n0", routing_labels="team=hpc;")
    fleet.expect(SLOW, range(10, END), instance="n1", routing_labels="team=hpc;unrelated=true;")
    fleet.expect(SLOW, range(10, END), instance="n1").check()


@pytest.mark.parametrize(("severity", "kind"), [("critical", "link_errors"), ("info", "hidden_bottleneck")])
def test_a_flood_of_findings_adds_no_alerts_and_ends_none(fleet, severity, kind):
    alerting, beside_it = fleet.add(1, gpus=2)
    alerting.finding(kind, severity)
    beside_it.finding(kind, severity, during=[1])
    degrade(fleet.add(5, gpus=101), kind=kind, severity=severity, during=[1])
    degrade(fleet.add(1, gpus=2), kind="data_corruption", during=[1])
    fleet.series = {name: values[:2] for name, values in fleet.series.items()}
    fleet.checks = [
        (1, f'count(ALERTS{{alertname="{FINDING}{SUFFIXES[severity]}", kind="{kind}"}})', 1),
        (1, 'count(ALERTS{kind="data_corruption"})', 2),
        (1, f'count(ALERTS{{alertname="{FLEET}"}})', int(severity != "info")),
    ]
    fleet.check()


def test_a_targets_labels_may_have_the_names_of_ours(fleet):
    labels = {"vendor": "acme", "model": "R1", "source": "cmdb", "version": "7"}
    degrade(fleet.add(5, labels=labels, reachable=range(10)))
    peers(fleet, **labels)
    fleet.add(1, labels=labels)[0].reads(27e9)
    fleet.expect(FLEET, ALWAYS, vendor="acme", model="R1").expect(SLOW, *[ALWAYS] * 5, **labels)
    fleet.expect(PEERS, range(30, END), **labels).check()


@pytest.mark.parametrize("label", ["cluster", "site"])
def test_two_nodes_of_one_name_are_kept_apart(fleet, label):
    for name, reachable, during in (("east", range(10), ALWAYS), ("west", ALWAYS, range(20))):
        (gpu,) = fleet.add(1, reachable=reachable, labels={"instance": "gpu01", label: name})
        gpu.reads().finding(during=during)
        fleet.expect(SLOW, during, **{label: name})
    fleet.check()


def test_a_healthy_gpu_on_a_noisy_host_is_not_behind_quiet_peers(fleet):
    peers(fleet)
    for name in ("h100-shared-host", "h100-host-contention"):
        records = msgspec.json.Decoder(ProbeRecord).decode_lines((RECORDINGS / f"{name}.jsonl").read_bytes())
        for reading in DIRECTIONS:
            figures = [record.readings[reading] for record in records]
            # A job could start after any probe, and leave its figure standing for days.
            threes = zip(figures, figures[1:], figures[2:], strict=False)
            fleet.add(1)[0].reads(min(sorted(three)[1] for three in threes), reading)
    fleet.expect(PEERS).check()


def test_a_slow_gpu_is_behind_its_peers_unless_it_has_an_excuse(fleet):
    def slow(rate=27e9, reading=DOWN, excused=False, ceiling=57.6e9, **info):
        (gpu,) = fleet.add(1, **info)
        spells = [] if excused else [range(30, END)]
        fleet.expect(PEERS, *spells, instance=gpu.node.target["instance"], team="hpc")
        return gpu.reads(rate, reading, ceiling)

    for gpu in fleet.add(1, gpus=20):
        gpu.reads()
    for direction in DIRECTIONS:
        slow(33e9, direction)
    for reading in MEMORY_READINGS:
        slow(2550e9, reading)
    slow().export("baseline_bytes_per_second", 55e9, reading=DOWN).export("baseline_progress_ratio", 0)
    slow().finding("hidden_bottleneck", "info")
    slow().export("accepted_bytes_per_second", 2000e9, reading="memory_read")
    slow(2000e9, "memory_read").finding("host_side_slow", "info", reading=DOWN)
    slow(2000e9, "memory_read", link_capability="Gen5 x8")

    slow(excused=True).finding("link_width_degraded")
    slow(excused=True).finding("host_side_slow", "info", reading=DOWN)
    slow(excused=True).export("accepted_bytes_per_second", 27e9, reading=DOWN)
    slow(2000e9, "memory_read", excused=True).export("accepted_bytes_per_second", 2e12, reading="memory_read")
    slow(excused=True, ceiling=None)
    slow(excused=True, link_capability="Gen5 x8")
    slow(2000e9, "memory_read", excused=True, model="A100")
    slow(excused=True, labels={"cluster": "virtual"})
    fleet.check()


def test_the_peer_rule_has_the_margins_that_an_agent_holds_like_gpus_to(fleet):
    for gpu in fleet.add(1, gpus=9):
        gpu.reads().reads_small().computes()
    losing = {
        "transfer": lambda gpu, share: gpu.reads(55.4e9 * share).reads_small(50e9 * share),
        "memory": lambda gpu, share: gpu.reads(3000e9 * share, "memory_copy"),
        "compute": lambda gpu, share: gpu.computes(60e12 * share, "compute_matrix"),
    }
    for family, lose in losing.items():
        for beyond in (-0.002, 0.002):
            (gpu,) = fleet.add(1)
            lose(gpu, 1 - policy_of(Config()).like_loss(family) - beyond)
            fleet.expect(PEERS, *[range(30, END)] * (beyond > 0), instance=gpu.node.target["instance"])
    # A busy host slows only the large size, and the other two have their excuses.
    quiet = fleet.add(1, gpus=3, labels={"instance": "quiet"})
    quiet[0].reads(47e9).reads_small()
    quiet[1].computes(30e12).finding("power_limit_low", "info")
    quiet[2].computes(30e12).export("compute_accepted_operations_per_second", 30e12, reading="compute_fp32")
    fleet.expect(PEERS, instance="quiet").check()
    text = fleet.text(PEERS, 30)
    assert "matrix speed is 83.8% of its peers'." in text
    assert "It read 50.3 TFLOPS. The median H100 would read 60.0 TFLOPS." in text


def test_a_slow_pc_stays_behind_its_peers_while_they_are_switched_off(fleet):
    for gpu in fleet.add(5, reachable=range(40)):
        gpu.reads()
    fleet.add(1)[0].reads([27e9] * 70 + [55e9] * 10)
    fleet.expect(PEERS, range(30, 70)).check()


def test_a_test_alert_lasts_while_its_node_asks_for_it_and_no_longer_if_the_node_goes_off(fleet):
    for severity, away in (("critical", ()), ("warning", range(8, END))):
        node = fleet.node(reachable={*ALWAYS} - {*away})
        node.export("test_alert_end_timestamp_seconds", 900, range(5, 15), severity=severity, test_id="300")
    fleet.expect("LanewatchTest", range(5, 15)).expect(
        "LanewatchTestWarning", range(5, 8), team="hpc"
    ).check()


def test_a_gpu_at_the_peer_limit_pages_once(fleet):
    peers(fleet)
    (gpu,) = fleet.add(1, reachable={*range(40), *range(50, END)})
    gpu.reads([43e9] * 32 + [45e9, 43e9] * 14 + [55e9] * 20)
    fleet.expect(PEERS, range(30, 60)).check()


def test_the_peer_alert_on_memory_gives_both_figures(fleet):
    peers(fleet)
    fleet.add(1)[0].reads(1500e9, "memory_write")
    text = fleet.text(PEERS, 30)
    assert "memory bandwidth is 50% of its peers'." in text
    assert "It read 1500.0 GB/s. The median H100 would read 3000.0 GB/s." in text


def test_the_documented_join_finds_dcgm_exporters_series(fleet):
    (query,) = re.findall(
        r"```promql\n(.*?)```", (REPOSITORY / "docs" / "dashboards.md").read_text(), re.DOTALL
    )
    for uuid, temperature in (("GPU-a", 90), ("GPU-b", 40)):
        (gpu,) = fleet.add(1, uuid=uuid)
        gpu.export("finding", during=ALWAYS if temperature == 90 else (), kind="bandwidth_regression")
        fleet.series[f'DCGM_FI_DEV_GPU_TEMP{{UUID="{uuid}"}}'] = [temperature]
    hot = {"labels": 'DCGM_FI_DEV_GPU_TEMP{UUID="GPU-a"}', "value": 90}
    result = fleet.run(promql_expr_test=[{"eval_time": "0m", "expr": query, "exp_samples": [hot]}])
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_driver_upgrade_on_many_nodes_pages_only_once_it_is_stuck(fleet):
    degrade(fleet.add(6), kind="probe_failing", severity="warning")
    stuck = ALWAYS[31:]
    fleet.expect("LanewatchProbeFailing", *[stuck] * 6).expect(FLEET + "Warning", stuck).check()
