"""Whole simulated fleets through the rules, with promtool as the engine. One step is one minute."""

import subprocess

import numpy as np
import yaml

from deploy.demo.services import PROMETHEUS_FILES
from lanewatch.model.record import COMPUTE_READINGS, DIRECTIONS, DOWN, MEMORY_READINGS
from tests.rigs.environment import program

END = 80
ALWAYS = range(END)
# Nothing here tells the rules that these are agents, and every join must carry the team's label.
TARGET = {"job": "gpu-health", "team": "hpc"}
# What each severity adds to an alert's name.
SUFFIXES = {"critical": "", "warning": "Warning", "info": "Info"}


def selector(name, labels):
    return name + "{" + ", ".join(f'{key}="{value}"' for key, value in labels.items()) + "}"


class Node:
    def __init__(self, fleet, target, reachable):
        self.fleet, self.target, self.reachable = fleet, target, reachable

    def export(self, name, value=1, during=ALWAYS, **labels):
        """The value is a number, or one for each minute."""
        values = value if isinstance(value, list) else [value] * END
        present = [values[t] if t in during and t in self.reachable else "stale" for t in ALWAYS]
        # This is how Prometheus settles a clash with a target's label.
        labels = {f"exported_{key}" if key in self.target else key: text for key, text in labels.items()}
        self.fleet.series[selector(f"lanewatch_{name}", self.target | labels)] = present
        return self

    def device_finding(self, severity="critical", during=ALWAYS, summary="Lost lanes."):
        labels = {"pci_address": "0000:5e:00.0", "class": "network", "device": "mlx5_3"}
        labels |= {"kind": "link_width_degraded", "severity": severity}
        self.export("device_finding_info", 1, during, summary=summary, **labels)
        return self.export("device_finding_since_timestamp_seconds", 1, during, **labels)


class Gpu:
    def __init__(self, node, address, info):
        self.node, self.address, self.info = node, address, info

    def export(self, *arguments, **labels):
        self.node.export(*arguments, pci_address=self.address, **labels)
        return self

    def finding(self, kind="bandwidth_regression", severity="critical", during=ALWAYS, **words):
        reading = words.pop("reading", DOWN if "bandwidth" in kind else "")
        labels = {"kind": kind, "severity": severity, "reading": reading}
        self.export("finding_info", 1, during, **{"summary": "Slow.", "cause": "Unknown."} | words, **labels)
        return self.export("finding_since_timestamp_seconds", 1, **labels)

    def reads(self, rate=55.4e9, reading=DOWN, ceiling=57.6e9):
        """The rate is a number, or one for each minute."""
        healthy = dict.fromkeys(DIRECTIONS, 55.4e9) | dict.fromkeys(MEMORY_READINGS, 3000e9)
        figures = healthy | {reading: rate}
        for name, figure in figures.items():
            self.export("last_reading_bytes_per_second", figure, reading=name)
        like = {"model": self.info["model"], "link_capability": self.info["link_capability"]}
        for direction in DIRECTIONS if ceiling else ():
            shares = (np.broadcast_to(figures[direction], END) / ceiling).tolist()
            self.export("ceiling_share_ratio", shares, reading=direction, **like)
        lowest = min(figures[name] for name in MEMORY_READINGS)
        return self.export("lowest_memory_bytes_per_second", lowest, model=like["model"])

    def computes(self, rate=60e12, reading="compute_fp32"):
        for name, figure in (dict.fromkeys(COMPUTE_READINGS, 60e12) | {reading: rate}).items():
            self.export("compute_operations_per_second", figure, reading=name, model=self.info["model"])
        return self

    def reads_small(self, rate=50e9):
        return self.export("last_reading_bytes_per_second", rate, reading=f"{DOWN}_small")


class Fleet:
    def __init__(self, folder):
        self.folder, self.series, self.nodes, self.checks = folder, {}, 0, []

    def scrape(self, target, reachable=ALWAYS, listed=ALWAYS):
        self.series[selector("up", target)] = [
            int(t in reachable) if t in listed else "stale" for t in ALWAYS
        ]

    def node(self, reachable=ALWAYS, listed=ALWAYS, **labels):
        target = TARGET | {"instance": f"n{self.nodes}"} | labels
        self.nodes += 1
        self.scrape(target, reachable, listed)
        return Node(self, target, {*reachable} & {*listed}).export("agent_info", version="1", source="gpu")

    def add(self, nodes, gpus=1, reachable=ALWAYS, listed=ALWAYS, labels=None, **info):
        """Returns the new nodes' GPUs."""
        info = {"model": "H100", "driver": "1", "kernel": "6.1", "link_capability": "Gen5 x16"} | info
        added = [self.node(reachable, listed, **labels or {}) for _ in range(nodes)]
        return [
            Gpu(node, f"0000:{bus:02}:00.0", info).export("gpu_info", vendor="nvidia", **info)
            for node in added
            for bus in range(gpus)
        ]

    def run(self, step="1m", **checks):
        series = [
            {"series": name, "values": " ".join(map(str, values))} for name, values in self.series.items()
        ]
        test = {
            "rule_files": [str(PROMETHEUS_FILES / "lanewatch-rules.yml")],
            "evaluation_interval": step,
            "tests": [{"interval": step, "input_series": series, **checks}],
        }
        file = self.folder / "test.yml"
        file.write_text(yaml.dump(test, Dumper=yaml.CSafeDumper))
        return subprocess.run([program("promtool"), "test", "rules", file], capture_output=True, text=True)

    def expect(self, alert, *spells, unsure=(), **labels):
        """Each spell is the steps in which one distinct alert fires; there are no others. check() runs it."""
        firing = selector("ALERTS", {"alertname": alert, "alertstate": "firing", **labels})
        self.checks += [
            (t, f"count({firing})", sum(t in spell for spell in spells)) for t in ALWAYS if t not in unsure
        ]
        self.checks.append((END - 1, f"count(count_over_time({firing}[1y]))", len(spells)))
        return self

    def check(self, minutes=1):
        """A step of more than five minutes is like a Prometheus that is stopped between evaluations."""
        checks = [
            {
                "eval_time": f"{t * minutes}m",
                "expr": f"{query} or vector(0)",
                "exp_samples": [{"labels": "{}", "value": value}],
            }
            for t, query, value in self.checks
        ]
        result = self.run(f"{minutes}m", promql_expr_test=checks)
        assert result.returncode == 0, (result.stdout + result.stderr)[:2000]

    def text(self, alert, minute=1):
        """promtool shows an alert only where it was not expected."""
        result = self.run(alert_rule_test=[{"eval_time": f"{minute}m", "alertname": alert, "exp_alerts": []}])
        return result.stdout + result.stderr
