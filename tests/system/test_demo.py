"""The demo's story, played once: its notifications, and then every dashboard query on its data."""

import functools
import os
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
import yaml

from deploy.demo import recordings
from deploy.demo.sandbox import Sandbox
from deploy.demo.services import Prometheus, fetch, start_grafana
from deploy.demo.story import Story
from tests.rigs.environment import REPOSITORY, lanewatch
from tests.rigs.monitoring import DASHBOARDS, figures, need_monitoring, run_panel, run_query

LANE_NODE, LANE_GPU = recordings.LANE_LOSER


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    need_monitoring()
    with Sandbox() as sandbox:
        said = []
        story = Story(sandbox, said.append)
        story.introduce()
        opening = len(said)

        def all_answered():
            """On a busy machine a scrape can time out. By this moment, every scrape has been stored."""
            moment = time.time() - 4
            return not story.prometheus.api("query", query="up == 0", time=moment)["result"] and moment

        story.play()
        story.said, story.ended, story.printed = (
            said[opening:],
            sandbox.wait("all agents", all_answered),
            said,
        )
        story.page = tmp_path_factory.mktemp("demo") / "fleet.html"
        story.show_fleet(story.page, said.append)
        story.status_page = fetch(story.status_pages[LANE_NODE]).decode()
        # Only the stored data is needed from here on, and the page whose URL was printed.
        for node in {*recordings.NODES} - {LANE_NODE}:
            sandbox.processes[node].terminate()
        yield story


@pytest.fixture
def ask(story):
    return functools.partial(run_panel, story.prometheus, end=story.ended)


def near(figure):
    return pytest.approx(figure, rel=0.04)


def test_exactly_the_expected_notifications_arrive(story):
    assert "80 GPUs in 20 nodes" in story.said[0]
    assert story.said[0].endswith(" 0 findings.")
    (lanes,), (rollout,) = (notification["alerts"] for notification in story.notifications)
    assert [lanes["labels"][name] for name in ("instance", "pci_address", "kind")] == [
        *recordings.LANE_LOSER,
        "link_width_degraded",
    ]
    assert (rollout["labels"]["alertname"], rollout["labels"]["severity"]) == (
        "LanewatchFleetDegraded",
        "critical",
    )
    assert re.fullmatch(
        r"GPU->CPU bandwidth is degraded on \d+ GPUs in \d+ nodes\. In common: driver 2\.0-demo\.",
        rollout["annotations"]["summary"],
    )
    assert story.said[-1] == "50 alerts are firing, and 2 notifications were sent."


def test_every_url_that_it_prints_answers(story):
    urls = re.findall(r"\w+://[^\s`]+", "\n".join(story.printed))
    assert len(urls) >= 5
    for url in urls:
        page, anchor = fetch(url).decode(), url.partition("#")[2]
        assert f'id="{anchor}"' in page if anchor else page, url
    assert b"LanewatchFleetDegraded" in fetch(urls[0]) or b'id="root"' in fetch(urls[0])


def test_a_status_page_has_its_nodes_name_and_charts(story):
    assert re.search(rf"<title>[^<]*{LANE_NODE}", story.status_page)
    lines = re.findall(r' d="(M[^"]*L[^"]*)"', story.status_page)
    assert len(lines) >= 2 * len(recordings.GPUS)


def test_it_ends_with_the_fleet_as_a_table_and_a_page(story):
    table, page = story.printed[-2], story.page.read_text()
    assert {line.split()[0] for line in table.splitlines() if re.match(r"demo\d+ +critical", line)} == {
        *recordings.ROLLED_OUT,
        LANE_NODE,
    }
    for words in (
        "20 nodes with 80 GPUs: 13 critical, 7 ok",
        f"GPU {LANE_GPU}: the link runs at Gen5 x8, where like nodes have Gen5 x16.",
        "SIMULATED",
    ):
        assert words in table
        assert words in page


def test_compare_finds_the_rollout(story):
    sides = ("--before", f"driver={recordings.OLD_DRIVER}", "--after", f"driver={recordings.NEW_DRIVER}")
    done = lanewatch("compare", "--prometheus", story.prometheus.url, *sides)
    assert done.returncode == 1
    assert done.stdout.startswith("48 GPUs in 12 nodes")
    assert "Loss: GPU->CPU bandwidth fell by 89" in done.stdout


def test_no_rule_ever_failed(story):
    own_metrics = fetch(f"{story.prometheus.url}/metrics").decode()
    assert re.findall(r"^prometheus_rule_evaluation_failures_total\S* (.*)", own_metrics, re.MULTILINE) == [
        "0"
    ]


def test_fleet_counts(ask):
    counts = {
        panel["title"]: figures(run)[0]
        for panel in DASHBOARDS["fleet"]["panels"][:8]
        for run in ask("fleet", panel["title"]).values()
    }
    assert counts.pop("Critical") + counts.pop("Warning") == 49
    assert counts == {
        "GPUs": 80,
        "Healthy": 31,
        "Unknown": 0,
        "Agents down": 0,
        "Unreachable nodes": 0,
        "Simulated nodes": 20,
    }
    assert figures(ask("fleet", "Healthy", node=LANE_NODE)["Healthy"]) == [3]


def test_a_rollout_does_not_bury_the_node_that_lost_lanes(ask, story):
    groups = {name: figures(rows, "symptom") for name, rows in ask("fleet", "Findings by symptom").items()}
    assert list(groups["Nodes"].items()) == [("link_width_degraded", 1), ("device_to_host", 12)]
    assert groups["Findings"] == {"link_width_degraded": 1, "device_to_host": 48}
    rows = ask("fleet", "Open findings")["Since"]
    assert [row["metric"]["symptom"] for row in rows] == ["device_to_host"] * 2 + ["link_width_degraded"]
    assert all(row["metric"]["summary"] and row["metric"]["cause"] for row in rows)
    assert figures(rows) == sorted(figures(rows), reverse=True)
    assert 0 < story.ended - figures(rows)[-1] / 1000 < 300


def test_fleet_ranks_the_worst_gpus_first(ask):
    columns = ask("fleet", "Worst GPUs")
    assert {len(rows) for rows in columns.values()} == {25}
    assert (
        len(
            {
                (row["metric"]["instance"], row["metric"]["pci_address"])
                for rows in columns.values()
                for row in rows
            }
        )
        == 25
    )
    assert figures(columns["GPU->CPU"]) == [near(6e9)] * 25
    assert figures(columns["GPU->CPU/ceiling"]) == [near(6 / 57.6)] * 25
    assert figures(columns["GPU->CPU/baseline"]) == [near(6 / 55.3)] * 25
    assert figures(columns["CPU->GPU/baseline"]) == [near(1)] * 25
    assert all(-5 < age < 60 for age in figures(columns["Age"]))
    first, *others = ask("fleet", "Worst GPUs", node=LANE_NODE)["Lowest"]
    assert (first["metric"]["pci_address"], figures([first]), len(others)) == (LANE_GPU, [near(0.5)], 3)


def test_fleet_tells_the_drivers_apart(ask):
    columns = {name: figures(rows, "driver") for name, rows in ask("fleet", "By driver").items()}
    assert columns == {
        "GPUs": {"1.0-demo": 32, "2.0-demo": 48},
        "Degraded": {"1.0-demo": 1, "2.0-demo": 48},
        "GPU->CPU median": {"1.0-demo": near(55e9), "2.0-demo": near(6e9)},
        "CPU->GPU median": {"1.0-demo": near(55e9), "2.0-demo": near(55e9)},
        "Memory median": {"1.0-demo": near(2970e9), "2.0-demo": near(2970e9)},
        "FP32 median": {"1.0-demo": near(65e12), "2.0-demo": near(65e12)},
    }


@pytest.mark.parametrize(
    ("dashboard", "title", "latest"),
    [
        ("fleet", "Findings over time", [48, 1]),
        ("fleet", "GPU->CPU, share of ceiling", [6 / 57.6, 6 / 57.6]),
        ("fleet", "GPU->CPU, share of baseline", [6 / 55.3, 6 / 55.3]),
        ("fleet", "CPU->GPU, share of ceiling", [0.95, 0.95]),
        ("fleet", "CPU->GPU, share of baseline", [1, 0.5]),
        ("fleet", "Memory bandwidth", [2970e9]),
        ("fleet", "GPUs measured within", [1, 1, 1, 1]),
        ("node", "GPU->CPU (", [27.5e9, 55e9, 28.8e9]),
        ("node", "CPU->GPU (", [27.5e9, 55e9, 28.8e9]),
        ("node", "Lanes", [8]),
        ("node", "Link speed", [32]),
        ("node", "Memory read", [3040e9, 3040e9, 3352e9]),
        ("node", "Memory write", [3160e9, 3160e9, 3352e9]),
        ("node", "Memory copy", [2970e9, 2970e9, 3352e9]),
        ("node", "GPU->CPU latency", [2.5e-6, 4.2e-6]),
        ("node", "CPU->GPU latency", [2.5e-6, 4.2e-6]),
        ("node", "Probes and skips", [1]),
        ("node", "Host CPU load", [0.02]),
    ],
)
def test_the_latest_figures_of_a_graph(ask, dashboard, title, latest):
    scope = {"node": LANE_NODE, "gpu": LANE_GPU} if dashboard == "node" else {}
    drawn = [figure for series in ask(dashboard, title, **scope).values() for figure in figures(series)]
    assert drawn == near(latest)


def test_node_tables(ask):
    (finding,) = ask("node", "Open findings", node=LANE_NODE)["Since"]
    assert finding["metric"]["kind"] == "link_width_degraded"
    gpus = ask("node", "GPUs", node=LANE_NODE)
    assert [row["metric"]["source"] for row in gpus["GPU"]] == ["replay"] * 4
    assert figures(gpus["GPU->CPU"], "pci_address")[LANE_GPU] == near(27.5e9)
    assert figures(gpus["Baseline learned"]) == [1] * 4
    links = ask("node", "Links", node=LANE_NODE)
    assert figures(links["Width in use"]) == [0.5] + [1] * 7
    assert links["Width in use"][0]["metric"]["hop"].endswith(LANE_GPU)
    assert figures(links["GT/s supported"]) == [32] * 8


def test_a_new_driver_is_annotated_and_a_start_is_not(story):
    (annotation,) = DASHBOARDS["node"]["annotations"]["list"]
    (change,) = run_query(story.prometheus, annotation, 300, 1, story.ended, node=recordings.ROLLED_OUT[0])
    assert change["metric"]["driver"] == recordings.NEW_DRIVER
    assert run_query(story.prometheus, annotation, 300, 1, story.ended, node=LANE_NODE) == []


def test_only_what_the_story_lacks_is_missing_from_the_demo(story):
    empty = {
        target["expr"]
        for dashboard in DASHBOARDS.values()
        for panel in dashboard["panels"]
        for target in panel["targets"]
        if not run_query(story.prometheus, target, 300, 1, story.ended, node=LANE_NODE)
    }
    # test_dashboards_busy.py has these.
    lacking = (
        "probe_skipped|link_(errors|replays|events)_total|low_peer_share:min|NoGpus|fabric_link|beside_job"
        "|device[_:](info|link|lanewatch)|clock|power|temperature|throttled|low_peer_share:ratio"
    )
    assert [query for query in empty if not re.search(lacking, query)] == []


def test_grafana_is_kept_on_loopback_and_given_our_files(tmp_path, monkeypatch):
    """With a stand-in that saves its settings: Debian packages no Grafana."""
    stand_in = tmp_path / "grafana"
    stand_in.write_text(f"#!/bin/sh\nenv | grep ^GF_ > {tmp_path}/settings\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with Sandbox() as sandbox:
        url = start_grafana(sandbox, Prometheus("http://127.0.0.1:1"))
        sandbox.processes["grafana"].wait()
        settings = dict(line.split("=") for line in (tmp_path / "settings").read_text().splitlines())
        assert settings["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
        assert url.startswith(
            f"http://127.0.0.1:{settings['GF_SERVER_HTTP_PORT']}/d/{DASHBOARDS['fleet']['uid']}"
        )
        sources, providers = (
            yaml.safe_load((sandbox.folder / "provisioning" / name / "lanewatch.yml").read_text())
            for name in ("datasources", "dashboards")
        )
    assert sources["datasources"][0]["url"] == "http://127.0.0.1:1"
    assert providers["providers"][0]["options"]["path"] == str(
        REPOSITORY / "deploy" / "grafana" / "dashboards"
    )


def test_a_stopped_demo_leaves_nothing_behind(tmp_path):
    need_monitoring()
    command = [sys.executable, "-m", "deploy.demo"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        command, cwd=REPOSITORY, env=environment, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            assert "SIMULATED" in demo.stdout.readline() + demo.stdout.readline()
            assert any("Prometheus: http://127.0.0.1:" in line for line in demo.stdout)
            children = psutil.Process(demo.pid).children()
        finally:
            demo.terminate()
        assert demo.wait() == 128 + signal.SIGTERM
    assert len(children) >= 22
    assert not any(child.is_running() for child in children)
    assert not list(tmp_path.glob("lanewatch-demo-*"))
