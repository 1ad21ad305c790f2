# Recording rules and alerts for lanewatch's agents, under any job name. See docs/alerts.md.
#
# This is one group, so that each rule sees what the rules above it have just recorded.
#
# Memory: a rule that ends in "or (itself and listed unless up == 1)" keeps its last value while the agent is silent.
# A reboot, a replaced pod or a night switched off then neither resolves an alert nor pages again. Each such rule
# reads "up" itself, since a slow scrape can land between two rules.
#
# Labels: a target may have any labels, and two targets may share an instance. So joins and sums name the labels that
# lanewatch adds ("ignoring", "without") and keep all others. Where a target has a label of the same name, ours
# arrives as "exported_NAME". GPUs are compared within one job and, if they have that label, one cluster.
#
# Names: an alert's name has one severity. The default configs of Debian and kube-prometheus-stack let an alert mute
# all milder ones of its name, on any node.
groups:
  - name: lanewatch
    rules:
      # ---- Which targets are agents

      - record: job:lanewatch_other_targets:count
        expr: |
          count by (job) (
            up == 1 and on (job) lanewatch_agent_info
            unless ignoring (version, source, exported_version, exported_source) lanewatch_agent_info
          )

      # When each agent was last among Prometheus's targets. One that does not answer is known by its job's name, its
      # past, its port, or a job that holds nothing but agents. A deleted pod's target vanishes, so an agent stays
      # listed for an hour more, or for a day while its node has a kubelet, unless it is back under other labels.
      - record: node:lanewatch_listed:timestamp_seconds
        expr: |2
            time() + 0 * (
                up and ignoring (version, source, exported_version, exported_source) lanewatch_agent_info
              or
                up{job=~".*lanewatch.*"}
              or
                up == 0 and (node:lanewatch_listed:timestamp_seconds or last_over_time(node:lanewatch_silent:info[1d]))
              or
                up{instance=~".*:10916"} == 0
              or
                up == 0 and on (job) (
                  lanewatch_agent_info unless on (job) last_over_time(job:lanewatch_other_targets:count[1d])
                )
            )
          or
            (
                node:lanewatch_listed:timestamp_seconds > time() - 3600
              or
                node:lanewatch_listed:timestamp_seconds > time() - 86400 and on (instance)
                label_replace(group by (node) (up{job="kubelet"}), "instance", "$1", "node", "(.+)")
            )
            unless on (job, cluster, instance) up
            unless on (cluster, instance) (lanewatch_agent_info or node:lanewatch_listed:timestamp_seconds and up)

      - record: node:lanewatch_silent:info
        expr: 1 + 0 * (node:lanewatch_listed:timestamp_seconds unless up == 1)

      # Read from three days back, as a monitor may itself be off for a weekend. A 0 strikes it out when the agent answers.
      - record: node:lanewatch_silent:since_timestamp_seconds
        expr: |2
            last_over_time(node:lanewatch_silent:since_timestamp_seconds[3d]) > 0 and node:lanewatch_silent:info
          or
            time() * node:lanewatch_silent:info
          or
            0 * (last_over_time(node:lanewatch_silent:since_timestamp_seconds[3d]) > 0) and up == 1

      # A node that has run for a week is not one that is switched off at night.
      - record: node:lanewatch_long_uptime:seconds
        expr: |2
            time() - lanewatch_agent_start_timestamp_seconds > 7 * 86400
          or
            (node:lanewatch_long_uptime:seconds and node:lanewatch_listed:timestamp_seconds unless up == 1)

      # An instance is a host_name with an optional host_domain and port, or else an address, which is all host_name.
      - record: node:lanewatch_silent_host:info
        expr: |
          label_replace(label_replace(label_replace(node:lanewatch_silent:info,
            "host_name", "$1", "instance", "(.+?)(?::[0-9]+)?"),
            "host_domain", "$1", "host_name", "[^.:]*[^.:0-9][^.:]*[.](.+?)[.]?"),
            "host_name", "$1", "host_name", "([^.:]*[^.:0-9][^.:]*)[.].*")

      # The hosts of silent agents that answer other scrapes. Exporters that probe a host from elsewhere are up even
      # when the host is off, so they prove nothing. A kubelet and node_exporter name a host that is scraped by address.
      - record: host:lanewatch_answers_others:info
        expr: |2
            group by (cluster, host_name, host_domain) (
              label_replace(label_replace(
                  label_replace(
                    up{job!="kubelet"} == 1
                      unless node:lanewatch_listed:timestamp_seconds
                      unless on (job, instance) probe_success == 0
                      unless on (job, instance) ipmi_up
                      unless on (job, instance) snmp_scrape_duration_seconds,
                    "host_name", "$1", "instance", "(.+?)(?::[0-9]+)?")
                or
                  label_replace(up{job="kubelet"} == 1, "host_name", "$1", "node", "(.+)")
                or
                  label_replace(node_uname_info{instance=~"(localhost|[0-9.]+|[[].*)(:[0-9]+)?"}, "host_name", "$1", "nodename", "(.+)"),
                "host_domain", "$1", "host_name", "[^.:]*[^.:0-9][^.:]*[.](.+?)[.]?"),
                "host_name", "$1", "host_name", "([^.:]*[^.:0-9][^.:]*)[.].*")
            )
          and on (host_name)
            node:lanewatch_silent_host:info

      # Two hosts of one name are the same, unless both have a domain, or both a cluster, and those differ.
      - record: node:lanewatch_silent_but_on:info
        expr: |
          max without (host_name, host_domain) (
              node:lanewatch_silent_host:info and on (host_name, host_domain, cluster) host:lanewatch_answers_others:info
            or node:lanewatch_silent_host:info and on (host_name, host_domain) host:lanewatch_answers_others:info{cluster=""}
            or node:lanewatch_silent_host:info{cluster=""} and on (host_name, host_domain) host:lanewatch_answers_others:info
            or node:lanewatch_silent_host:info and on (host_name, cluster) host:lanewatch_answers_others:info{host_domain=""}
            or node:lanewatch_silent_host:info and on (host_name) host:lanewatch_answers_others:info{host_domain="", cluster=""}
            or node:lanewatch_silent_host:info{cluster=""} and on (host_name) host:lanewatch_answers_others:info{host_domain=""}
            or node:lanewatch_silent_host:info{host_domain=""} and on (host_name, cluster) host:lanewatch_answers_others:info
            or node:lanewatch_silent_host:info{host_domain=""} and on (host_name) host:lanewatch_answers_others:info{cluster=""}
            or node:lanewatch_silent_host:info{host_domain="", cluster=""} and on (host_name) host:lanewatch_answers_others:info
          )

      # ---- Each agent's own health

      # Collectors also fail on a GPU that is lost, which has an alert of its own.
      - record: node:lanewatch_problem:info
        expr: |2
            lanewatch_agent_problem == 1
          or
            1 + max without (collector) (
              label_replace(lanewatch_collector_success == 0, "component", "${1}_collector", "collector", "(.+)")
              unless on (job, cluster, instance) lanewatch_finding{kind=~"gpu_missing|gpu_unresponsive"}
            )
          or
            (node:lanewatch_problem:info
              and ignoring (component, exported_component) (node:lanewatch_listed:timestamp_seconds unless up == 1))

      - record: node:lanewatch_without_gpus:info
        expr: |2
            lanewatch_gpus == 0
          or
            (node:lanewatch_without_gpus:info and node:lanewatch_listed:timestamp_seconds unless up == 1)

      # ---- Each GPU

      # "symptom" is what a bad rollout has in common: the slow direction, or else the finding's kind.
      # Probes also fail while a driver is being replaced, so that finding counts only once it is 30 minutes old.
      # topk keeps one series where a restart of Prometheus leaves an old and a new one side by side.
      - record: gpu:lanewatch_finding:since_timestamp_seconds
        expr: |
          topk without (severity, summary, cause, next_step, hop) (1,
              label_replace(label_replace(label_replace(label_replace(
                  lanewatch_finding_info
                * ignoring (summary, cause, next_step, hop) group_left () (
                    lanewatch_finding_since_timestamp_seconds
                    unless lanewatch_finding_since_timestamp_seconds{kind="probe_failing"} > time() - 1800
                  ),
                "symptom", "$1", "kind", "(.*)"),
                "symptom", "memory_bandwidth_low", "reading", "memory_(?:read|write|copy)"),
                "symptom", "$1", "reading", "(device_to_host|host_to_device)(?:_small|_pageable|_duplex)?"),
                "symptom", "$1", "kind", "(host_side_slow|hidden_bottleneck|data_corruption|wrong_results)")
            or
              (
                (gpu:lanewatch_finding:since_timestamp_seconds or last_over_time(gpu:lanewatch_held_finding:since_timestamp_seconds[1d]) > 0)
                and ignoring (pci_address, kind, severity, reading, symptom, summary, cause, next_step, hop)
                (node:lanewatch_listed:timestamp_seconds unless up == 1)
              )
          )

      # A rule's own last value is gone once Prometheus has been stopped for five minutes. So the findings of silent
      # agents have this copy, which is read a day back. A 0 strikes one out when its agent answers again.
      - record: gpu:lanewatch_held_finding:since_timestamp_seconds
        expr: |2
            gpu:lanewatch_finding:since_timestamp_seconds
              and ignoring (pci_address, kind, severity, reading, symptom, summary, cause, next_step, hop)
              node:lanewatch_silent:info
          or
            0 * (last_over_time(gpu:lanewatch_held_finding:since_timestamp_seconds[1d]) > 0)
              and ignoring (pci_address, kind, severity, reading, symptom, summary, cause, next_step, hop)
              up == 1

      # After the findings: were a slow scrape to land between the two, a new driver's finding would be blamed on the old.
      - record: gpu:lanewatch:info
        expr: |
          topk without (model, exported_model, driver, kernel, link_capability) (1,
              max without (uuid, vendor, exported_vendor, vbios, bios) (lanewatch_gpu_info)
            or
              (gpu:lanewatch:info
                and ignoring (pci_address, vendor, model, exported_model, driver, kernel, link_capability)
                (node:lanewatch_listed:timestamp_seconds unless up == 1))
          )

      - record: node:lanewatch_finding:since_timestamp_seconds
        expr: min without (pci_address, reading, summary, cause, next_step, hop) (gpu:lanewatch_finding:since_timestamp_seconds)

      - record: job:lanewatch_findings:count
        expr: count by (job, cluster, symptom, severity) (gpu:lanewatch_finding:since_timestamp_seconds)

      # One figure a node: on a full cluster this is true of most GPUs. A GPU that was never probed counts from the
      # agent's start.
      - record: node:lanewatch_unprobed_gpus:count
        expr: |2
            count without (pci_address, model, exported_model, driver, kernel, link_capability) (
              (
                  lanewatch_probe_last_success_timestamp_seconds
                or ignoring (vendor, model, exported_model, driver, kernel, link_capability)
                    gpu:lanewatch:info{driver=""}
                  * ignoring (pci_address, vendor, model, exported_model, driver, kernel, link_capability) group_left (vendor)
                    lanewatch_agent_start_timestamp_seconds
              ) < time() - 3 * 86400
              unless ignoring (kind, severity, reading, model, exported_model, driver, kernel, link_capability)
                lanewatch_finding{kind=~"probe_failing|gpu_missing|gpu_unresponsive"}
              unless ignoring (reason, model, exported_model, driver, kernel, link_capability)
                lanewatch_probe_skipped{reason="disabled"}
            )
          or
            (node:lanewatch_unprobed_gpus:count and node:lanewatch_listed:timestamp_seconds unless up == 1)

      # ---- Network cards and drives. Their findings are kept through a silence as a GPU's are.

      - record: device:lanewatch_finding:since_timestamp_seconds
        expr: |
          topk without (severity, summary, cause, next_step, hop) (1,
                lanewatch_device_finding_info
              * ignoring (summary, cause, next_step, hop) group_left () lanewatch_device_finding_since_timestamp_seconds
            or
              (
                (device:lanewatch_finding:since_timestamp_seconds or last_over_time(device:lanewatch_held_finding:since_timestamp_seconds[1d]) > 0)
                and ignoring (pci_address, class, exported_class, device, exported_device, kind, severity, summary, cause, next_step, hop)
                (node:lanewatch_listed:timestamp_seconds unless up == 1)
              )
          )

      - record: device:lanewatch_held_finding:since_timestamp_seconds
        expr: |2
            device:lanewatch_finding:since_timestamp_seconds
              and ignoring (pci_address, class, exported_class, device, exported_device, kind, severity, summary, cause, next_step, hop)
              node:lanewatch_silent:info
          or
            0 * (last_over_time(device:lanewatch_held_finding:since_timestamp_seconds[1d]) > 0)
              and ignoring (pci_address, class, exported_class, device, exported_device, kind, severity, summary, cause, next_step, hop)
              up == 1

      # Once over 500 devices share a kind, each further node has an alert for only one of them, or none for info.
      - record: device:lanewatch_alerting_finding:since_timestamp_seconds
        expr: |2
            device:lanewatch_finding:since_timestamp_seconds and on (job, cluster, kind, severity)
            count by (job, cluster, kind, severity) (device:lanewatch_finding:since_timestamp_seconds) <= 500
          or
            bottomk by (job, cluster, instance, kind, severity) (1, device:lanewatch_finding:since_timestamp_seconds{severity!="info"})
          or
            device:lanewatch_finding:since_timestamp_seconds and on (job, cluster, instance, pci_address, kind)
            device:lanewatch_alerting_finding:since_timestamp_seconds

      # ---- Software: "driver 580.65.06" or "kernel 6.8.0-45", at each GPU's last successful probe

      - record: versions:lanewatch_gpus:count
        expr: count by (job, cluster, model, link_capability, driver, kernel) (gpu:lanewatch:info)

      - record: software:lanewatch_gpus:count
        expr: |
          sum by (job, cluster, model, software) (
              label_replace(versions:lanewatch_gpus:count, "software", "driver $1", "driver", "(.+)")
            or
              label_replace(versions:lanewatch_gpus:count{kernel!=""}, "software", "kernel $1", "kernel", "(.+)")
          )

      # Corrupted data and wrong results are left out: each such GPU is always named.
      - record: node:lanewatch_degraded_by_versions:count
        expr: |
          count without (pci_address) (
              group without (kind, severity, reading, summary, cause, next_step, hop) (
                gpu:lanewatch_finding:since_timestamp_seconds{severity!="info", kind!~"data_corruption|wrong_results"}
              )
            * ignoring (symptom, vendor, model, exported_model, driver, kernel, link_capability)
              group_left (model, driver, kernel) gpu:lanewatch:info
          )

      - record: node:lanewatch_degraded_gpus:count
        expr: |
          sum without (driver, kernel) (
              label_replace(node:lanewatch_degraded_by_versions:count, "software", "driver $1", "driver", "(.+)")
            or
              label_replace(node:lanewatch_degraded_by_versions:count{kernel!=""}, "software", "kernel $1", "kernel", "(.+)")
          )

      # A fifth of a model's GPUs on this software: more than the scattered faults that any large fleet has.
      - record: software:lanewatch_degraded_gpus:ratio
        expr: |2
            sum by (job, cluster, symptom, model, software) (node:lanewatch_degraded_gpus:count)
          / on (job, cluster, model, software) group_left
            software:lanewatch_gpus:count
          >= 0.2

      # Five nodes, since one bad switch takes several GPUs of a node with it. The value is the degraded share of
      # all GPUs on this software, so the highest points to the cause. "part" is "driver" or "kernel".
      - record: software:lanewatch_suspect:ratio
        expr: |
          label_replace(
                sum by (job, cluster, symptom, software) (node:lanewatch_degraded_gpus:count)
              / on (job, cluster, software) group_left
                sum by (job, cluster, software) (software:lanewatch_gpus:count)
            and
              count by (job, cluster, symptom, software) (
                group by (job, cluster, symptom, software, instance) (
                  node:lanewatch_degraded_gpus:count
                  and on (job, cluster, symptom, model, software) software:lanewatch_degraded_gpus:ratio
                )
              ) >= 5,
            "part", "$1", "software", "(\\w+) .*")

      # The nodes that run a suspect version of the likeliest part. A large rollout of a driver also makes a suspect of
      # the kernel that all nodes share, which must not make every node a part of it.
      - record: node:lanewatch_degraded_together:info
        expr: |
          group without (model, software) (
            node:lanewatch_degraded_gpus:count and on (job, cluster, symptom, software) (
              software:lanewatch_suspect:ratio and on (job, cluster, symptom, part) (
                software:lanewatch_suspect:ratio
                == on (job, cluster, symptom) group_left max by (job, cluster, symptom) (software:lanewatch_suspect:ratio)
              )
            )
          )

      - record: targets:lanewatch_degraded_together:count
        expr: count without (instance) (node:lanewatch_degraded_together:info)

      # The findings that become alerts. Once over 500 GPUs share a symptom, further GPUs add none where a fleet alert
      # speaks for them or the finding is mere info. Thousands would take seconds to word, and could fill Prometheus's
      # queue to Alertmanager, which then drops alerts of any kind.
      - record: gpu:lanewatch_alerting_finding:since_timestamp_seconds
        expr: |2
            gpu:lanewatch_finding:since_timestamp_seconds unless on (job, cluster, instance, symptom, severity) (
              (
                  node:lanewatch_finding:since_timestamp_seconds{severity="info"}
                or
                  node:lanewatch_finding:since_timestamp_seconds
                  and ignoring (kind, severity) last_over_time(node:lanewatch_degraded_together:info[30m])
              )
              and on (job, cluster, symptom, severity) job:lanewatch_findings:count > 500
            )
          or
            gpu:lanewatch_finding:since_timestamp_seconds and on (job, cluster, instance, pci_address, symptom)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds

      # A finding that opens during a fleet alert, on a node without the suspect software, is a fault of its own. It
      # keeps the mark to its end, since a change of labels would be a new alert.
      - record: gpu:lanewatch_unrelated_finding:since_timestamp_seconds
        expr: |
          gpu:lanewatch_alerting_finding:since_timestamp_seconds and on (job, cluster, instance, pci_address, symptom) (
              gpu:lanewatch_unrelated_finding:since_timestamp_seconds
            or
              gpu:lanewatch_alerting_finding:since_timestamp_seconds{severity!="info"}
                and on (job, cluster, symptom) last_over_time(targets:lanewatch_degraded_together:count[30m])
                unless on (job, cluster, instance, symptom) last_over_time(node:lanewatch_degraded_together:info[30m])
                unless on (job, cluster, instance, pci_address, symptom) ALERTS{alertname=~"Lanewatch.*", severity!="info"}
          )
        labels:
          unrelated: "true"

      # For the fleet alert's words. There is one such alert for each set of target labels, so its queries must be cheap.
      # Where probes fail, the software on record is that of an earlier probe, if there was one.
      - record: software:lanewatch_blamed:ratio
        expr: software:lanewatch_suspect:ratio{software!="", symptom!="probe_failing"}
      - record: job:lanewatch_degraded_gpus:count
        expr: sum by (job, cluster, symptom) (node:lanewatch_degraded_by_versions:count)
      - record: job:lanewatch_degraded_nodes:count
        expr: count by (job, cluster, symptom) (group without (model, driver, kernel) (node:lanewatch_degraded_by_versions:count))
      - record: node:lanewatch_first_degraded:since_timestamp_seconds
        expr: |
          bottomk by (job, cluster, symptom) (1,
            node:lanewatch_finding:since_timestamp_seconds{severity!="info"}
            and on (job, cluster, instance, symptom) node:lanewatch_degraded_together:info
          )

      # ---- Each GPU against its link, its own past and its peers

      # Reading a series for every GPU is what a rule costs, so the few that stand out are kept for the rules below.
      - record: gpu:lanewatch_low_baseline_share:ratio
        expr: lanewatch_baseline_share_ratio < 0.95

      # For transfers, peers are the same model on the same kind of link. A GPU with no PCIe ceiling (NVLink-C2C,
      # confidential computing, an unknown link) has none. For memory, they are the same model.
      - record: peers:lanewatch_ceiling_share:median
        expr: quantile by (job, cluster, model, link_capability, reading) (0.5, lanewatch_ceiling_share_ratio)

      # By the least of read, write and copy, a fault of memory is one alert.
      - record: peers:lanewatch_memory_bytes_per_second:median
        expr: quantile by (job, cluster, model) (0.5, lanewatch_lowest_memory_bytes_per_second)

      - record: peers:lanewatch_compute_operations_per_second:median
        expr: quantile by (job, cluster, model, reading) (0.5, lanewatch_compute_operations_per_second)

      - record: peers:lanewatch_small_transfer_bytes_per_second:median
        expr: |
          quantile by (job, cluster, model, link_capability, reading) (0.5,
              lanewatch_last_reading_bytes_per_second{reading="device_to_host_small"}
            + ignoring (reading, model, exported_model, link_capability) group_left (model, link_capability)
              0 * lanewatch_ceiling_share_ratio{reading="device_to_host"}
          )

      # The medians of at least five GPUs. They stand while fewer answer, or a slow PC that is on alone would seem well.
      - record: peers:lanewatch_standing:median
        expr: |2
            (
                {__name__=~"peers:lanewatch_(ceiling_share|small_transfer_bytes_per_second):median"}
                and on (job, cluster, model, link_capability)
                count by (job, cluster, model, link_capability) (lanewatch_ceiling_share_ratio{reading="device_to_host"}) >= 5
              or
                (
                    label_replace(peers:lanewatch_memory_bytes_per_second:median, "reading", "memory", "", "")
                  or
                    peers:lanewatch_compute_operations_per_second:median
                )
                and on (job, cluster, model) count by (job, cluster, model) (lanewatch_lowest_memory_bytes_per_second) >= 5
              or
                peers:lanewatch_standing:median
            )
          and on (job, cluster, model)
            sum by (job, cluster, model) (versions:lanewatch_gpus:count{model!=""}) >= 5

      # An alert ends once its GPU is back at these shares.
      - record: gpu:lanewatch_low_peer_share:ratio
        expr: |2
            lanewatch_ceiling_share_ratio{reading="device_to_host"}
            / on (job, cluster, model, link_capability, reading) group_left () peers:lanewatch_standing:median < 0.91
          or
            lanewatch_ceiling_share_ratio{reading="host_to_device"}
            / on (job, cluster, model, link_capability, reading) group_left () peers:lanewatch_standing:median < 0.85
          or
            lanewatch_lowest_memory_bytes_per_second
            / on (job, cluster, model) group_left (reading) peers:lanewatch_standing:median{reading="memory"} < 0.93
          or
            lanewatch_compute_operations_per_second
            / on (job, cluster, model, reading) group_left () peers:lanewatch_standing:median < 0.87

      # The margins are those that an agent holds like GPUs to. Other programs slow large transfers, so that size alone
      # must have lost more. Left out: a GPU that already pages, a loss for which the agent has an excuse, and a reading
      # that the operator has accepted.
      - record: gpu:lanewatch_behind_peers:ratio
        expr: |2
            (
                gpu:lanewatch_low_peer_share:ratio{reading="host_to_device"} < 0.65
              or
                gpu:lanewatch_low_peer_share:ratio{reading="device_to_host"} < 0.8
              or
                gpu:lanewatch_low_peer_share:ratio{reading="device_to_host"} < 0.89 and ignoring (reading) (
                    0 * gpu:lanewatch_low_peer_share:ratio{reading="device_to_host"}
                  + ignoring (reading, model, exported_model, link_capability) group_left ()
                    lanewatch_last_reading_bytes_per_second{reading="device_to_host_small"}
                  < on (job, cluster, model, link_capability) group_left ()
                    0.89 * peers:lanewatch_standing:median{reading="device_to_host_small"}
                )
              or
                gpu:lanewatch_low_peer_share:ratio{reading="memory"} < 0.91
              or
                gpu:lanewatch_low_peer_share:ratio{reading=~"compute_.*"} < 0.84
              or
                gpu:lanewatch_low_peer_share:ratio and ignoring (alertname, alertstate, severity)
                ALERTS{alertname="LanewatchSlowerThanPeers", alertstate="firing"}
            )
            unless ignoring (kind, severity, reading, symptom, summary, cause, next_step, hop, model, exported_model, link_capability)
              gpu:lanewatch_finding:since_timestamp_seconds{severity!="info"}
            unless ignoring (model, exported_model, link_capability) (
                lanewatch_accepted_bytes_per_second
              or
                lanewatch_compute_accepted_operations_per_second
              or
                label_replace(group without (reading) (lanewatch_accepted_bytes_per_second{reading=~"memory_.*"}), "reading", "memory", "", "")
            )
            unless (
              gpu:lanewatch_low_peer_share:ratio{reading=~"device_to_host|host_to_device"}
              and ignoring (kind, severity, reading, symptom, summary, cause, next_step, hop, model, exported_model, link_capability)
              gpu:lanewatch_finding:since_timestamp_seconds{severity="info", kind=~"host_side_slow|bandwidth_regression|bandwidth_below_siblings", reading!~"memory_.*"}
            )
            unless (
              gpu:lanewatch_low_peer_share:ratio{reading=~"compute_.*"}
              and ignoring (kind, severity, reading, symptom, summary, cause, next_step, hop, model, exported_model)
              gpu:lanewatch_finding:since_timestamp_seconds{kind=~"compute_slow|thermal_slowdown|core_clock_low|power_limit_low"}
            )
          or
            (gpu:lanewatch_behind_peers:ratio
              and ignoring (pci_address, reading, model, exported_model, link_capability) (node:lanewatch_listed:timestamp_seconds unless up == 1))

      # What the dashboard ranks by. Memory and compute count against their peers, or against what a finding expected.
      - record: gpu:lanewatch_lowest_share:ratio
        expr: |
          min by (job, cluster, instance, pci_address) (
              {__name__=~"lanewatch_ceiling_share_ratio|gpu:lanewatch_low_(baseline|peer)_share:ratio"}
            or
                lanewatch_finding_observed{reading=~"memory_(read|write|copy)|compute_.*", kind!="wrong_results"}
              / lanewatch_finding_expected{reading=~"memory_(read|write|copy)|compute_.*"}
          )

      # ---- History for the fleet dashboard, and for federation

      - record: job:lanewatch_ceiling_share:min
        expr: min by (job, cluster, reading) (lanewatch_ceiling_share_ratio)
      - record: job:lanewatch_baseline_share:median
        expr: quantile by (job, cluster, reading) (0.5, lanewatch_baseline_share_ratio)
      - record: job:lanewatch_low_baseline_share:min
        expr: min by (job, cluster, reading) (gpu:lanewatch_low_baseline_share:ratio)
      - record: job:lanewatch_low_peer_share:min
        expr: min by (job, cluster, reading) (gpu:lanewatch_low_peer_share:ratio)

      # ---- A bad rollout. These come first, so that Alertmanager has them before the alerts that they inhibit.

      # One for each kind, severity and set of target labels, so that it goes wherever the GPUs' alerts would have. It
      # lasts up to 30 minutes longer, so that the last nodes of a rollback do not page on their own.
      - alert: LanewatchFleetDegraded
        expr: |2
            count without (instance) (
              node:lanewatch_finding:since_timestamp_seconds{severity="critical"}
              unless on (job, cluster, instance, symptom) gpu:lanewatch_unrelated_finding:since_timestamp_seconds
            )
          and ignoring (kind, severity, model)
            last_over_time(targets:lanewatch_degraded_together:count[30m])
        labels: &fleet_labels
          # An inhibit rule can only compare labels that it knows by name. This one holds all the others, of the target
          # and of this Prometheus, so that a fleet alert inhibits only alerts that are routed as it is. The label that
          # tells a pair of replicas apart is left out, as Alertmanager must see their alerts as one.
          routing_labels: &routing_labels >-
            {{- range $name, $value := $labels }}
            {{- if not (eq $name "__name__" "job" "instance" "pci_address" "kind" "severity" "reading" "symptom" "summary" "cause" "next_step" "hop") }}{{ $name }}={{ $value }};{{ end }}
            {{- end }}
            {{- range $name, $value := $externalLabels }}{{ if not (match "replica" $name) }}{{ $name }}={{ $value }};{{ end }}{{ end }}
        annotations: &fleet_in_words
          summary: >-
            {{- $of := printf "{job=%q, cluster=%q, symptom=%q}" $labels.job $labels.cluster $labels.symptom -}}
            {{ if eq $labels.symptom "device_to_host" }}GPU->CPU bandwidth is degraded
            {{- else if eq $labels.symptom "host_to_device" }}CPU->GPU bandwidth is degraded
            {{- else if eq $labels.symptom "memory_bandwidth_low" }}GPU memory bandwidth is degraded
            {{- else if eq $labels.symptom "compute_slow" }}Compute speed is degraded
            {{- else if eq $labels.symptom "probe_failing" }}Probes fail
            {{- else }}{{ $labels.symptom }} is open{{ end }} on
            {{ range printf "job:lanewatch_degraded_gpus:count%s" $of | query }}{{ .Value }}{{ end }} GPUs in
            {{ range printf "job:lanewatch_degraded_nodes:count%s" $of | query }}{{ .Value }}{{ end }} nodes
            {{- $suspects := printf "software:lanewatch_blamed:ratio%s" $of -}}
            {{ range $i, $top := printf "%s == scalar(max(%s))" $suspects $suspects | query | sortByLabel "software" -}}
            {{ if $i }} and {{ else }}. In common: {{ end }}{{ $top.Labels.software }}{{ end }}.
          description: >-
            {{- $of := printf "{job=%q, cluster=%q, symptom=%q}" $labels.job $labels.cluster $labels.symptom -}}
            {{ range printf "software:lanewatch_blamed:ratio%s" $of | query | sortByLabel "software" -}}
            {{ humanizePercentage .Value }} of the GPUs last probed under {{ .Labels.software }} are affected. {{ end -}}
            {{ range printf "node:lanewatch_first_degraded:since_timestamp_seconds%s" $of | query -}}
            {{ $on := printf "{job=%q, cluster=%q, instance=%q, symptom=%q}" $labels.job $labels.cluster .Labels.instance $labels.symptom -}}
            {{ range printf "bottomk(1, gpu:lanewatch_finding:since_timestamp_seconds%s)" $on | query -}}
            The first was {{ .Labels.instance }} GPU {{ .Labels.pci_address }}: {{ .Labels.summary }} {{ .Labels.cause }}
            {{- with .Labels.next_step }} {{ . }}{{ end }}{{ end }}
            {{- else }}Fewer than five nodes still share it. They will alert on their own within 30 minutes.
            {{- end }}
          runbook_url: >-
            {{ $externalURL }}/consoles/lanewatch.html#
            {{- if printf "software:lanewatch_blamed:ratio{job=%q, cluster=%q, symptom=%q}" $labels.job $labels.cluster $labels.symptom | query -}}
            lanewatchfleetdegraded{{ else }}{{ $labels.kind }}{{ end }}

      - alert: LanewatchFleetDegradedWarning
        expr: |2
            count without (instance) (
              node:lanewatch_finding:since_timestamp_seconds{severity="warning"}
              unless on (job, cluster, instance, symptom) gpu:lanewatch_unrelated_finding:since_timestamp_seconds
            )
          and ignoring (kind, severity, model)
            last_over_time(targets:lanewatch_degraded_together:count[30m])
        labels: *fleet_labels
        annotations: *fleet_in_words

      # ---- The agent's findings. It has confirmed them, so there is no "for".

      - alert: LanewatchGpuToCpuSlow
        expr: |2
            gpu:lanewatch_unrelated_finding:since_timestamp_seconds{symptom="device_to_host", severity="critical"}
          or ignoring (unrelated)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom="device_to_host", severity="critical"}
        labels: &finding_labels
          # The words change with the figure. An empty label is dropped, so new words are no new alert.
          summary: ""
          cause: ""
          next_step: ""
          hop: ""
          routing_labels: *routing_labels
        annotations: &finding_in_words
          summary: >-
            {{ $labels.instance }}{{ if ne $labels.pci_address "node" }} GPU {{ $labels.pci_address }}{{ end }}: {{ $labels.summary }}
          description: &description >-
            {{ $labels.summary }} {{ $labels.cause }} {{ $labels.next_step }}
            First seen {{ $value | humanizeTimestamp | reReplaceAll ":[0-9.]+ \\+0000" "" }}.
          cause: "{{ $labels.cause }}"
          next_step: "{{ $labels.next_step }}"
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#{{ $labels.kind }}"

      - alert: LanewatchGpuToCpuSlowWarning
        expr: |2
            gpu:lanewatch_unrelated_finding:since_timestamp_seconds{symptom="device_to_host", severity="warning"}
          or ignoring (unrelated)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom="device_to_host", severity="warning"}
        labels: *finding_labels
        annotations: *finding_in_words

      - alert: LanewatchGpuToCpuSlowInfo
        expr: gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom="device_to_host", severity="info"}
        labels: *finding_labels
        annotations: *finding_in_words

      # This finding is always a warning.
      - alert: LanewatchProbeFailing
        expr: |2
            gpu:lanewatch_unrelated_finding:since_timestamp_seconds{symptom="probe_failing"}
          or ignoring (unrelated)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom="probe_failing"}
        labels: *finding_labels
        annotations: *finding_in_words

      # Every other kind, also one that is newer than these rules.
      - alert: LanewatchGpuFinding
        expr: |2
            gpu:lanewatch_unrelated_finding:since_timestamp_seconds{symptom!~"device_to_host|probe_failing", severity="critical"}
          or ignoring (unrelated)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom!~"device_to_host|probe_failing", severity="critical"}
        labels: *finding_labels
        annotations: *finding_in_words

      - alert: LanewatchGpuFindingWarning
        expr: |2
            gpu:lanewatch_unrelated_finding:since_timestamp_seconds{symptom!~"device_to_host|probe_failing", severity="warning"}
          or ignoring (unrelated)
            gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom!~"device_to_host|probe_failing", severity="warning"}
        labels: *finding_labels
        annotations: *finding_in_words

      - alert: LanewatchGpuFindingInfo
        expr: gpu:lanewatch_alerting_finding:since_timestamp_seconds{symptom!~"device_to_host|probe_failing", severity="info"}
        labels: *finding_labels
        annotations: *finding_in_words

      - alert: LanewatchDeviceFinding
        expr: device:lanewatch_alerting_finding:since_timestamp_seconds{severity="critical"}
        labels: &device_labels {summary: "", cause: "", next_step: "", hop: ""}
        annotations: &device_in_words
          summary: >-
            {{ $name := or $labels.exported_device $labels.device $labels.pci_address -}}
            {{ $labels.instance }}{{ if eq $labels.pci_address "node" }}:{{ else }}
            {{ if eq (or $labels.exported_class $labels.class) "storage" }}drive{{ else }}network card{{ end }}
            {{- if ne $name (reReplaceAll "[,:].*" "" $labels.summary) }} {{ $name }}:{{ end }}{{ end }}
            {{ $labels.summary }}
          description: *description
          cause: "{{ $labels.cause }}"
          next_step: "{{ $labels.next_step }}"
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#{{ $labels.kind }}"

      - alert: LanewatchDeviceFindingWarning
        expr: device:lanewatch_alerting_finding:since_timestamp_seconds{severity="warning"}
        labels: *device_labels
        annotations: *device_in_words

      - alert: LanewatchDeviceFindingInfo
        expr: device:lanewatch_alerting_finding:since_timestamp_seconds{severity="info"}
        labels: *device_labels
        annotations: *device_in_words

      # ---- What only the fleet can tell

      - alert: LanewatchSlowerThanPeers
        expr: gpu:lanewatch_behind_peers:ratio
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} GPU {{ $labels.pci_address }}:
            {{ if eq $labels.reading "device_to_host" }}GPU->CPU bandwidth
            {{- else if eq $labels.reading "host_to_device" }}CPU->GPU bandwidth
            {{- else if eq $labels.reading "memory" }}memory bandwidth
            {{- else }}{{ $labels.reading | reReplaceAll "compute_" "" | reReplaceAll "fp" "FP" }} speed{{ end }}
            is {{ humanizePercentage $value }} of its peers'.
          description: >-
            {{- $gpu := printf "job=%q, cluster=%q, instance=%q, pci_address=%q" $labels.job $labels.cluster $labels.instance $labels.pci_address -}}
            {{- $figure := printf "min(lanewatch_last_reading_bytes_per_second{%s, reading=~'%s(_read|_write|_copy)?'}) / 1e9" $gpu $labels.reading -}}
            {{- $unit := "GB/s" -}}
            {{- if match "^compute" $labels.reading -}}
            {{- $figure = printf "min(lanewatch_compute_operations_per_second{%s, reading=%q}) / 1e12" $gpu $labels.reading -}}
            {{- $unit = "TFLOPS" -}}
            {{- end -}}
            {{ range query $figure -}}
            It read {{ printf "%.1f" .Value }} {{ $unit }}
            {{- range printf "time() - max(lanewatch_probe_last_success_timestamp_seconds{%s})" $gpu | query }}, {{ humanizeDuration .Value }} ago{{ end }}.
            The median {{ $labels.model }}{{ with $labels.link_capability }} on {{ . }}{{ end }} would read
            {{ printf "%g / %g" .Value $value | query | first | value | printf "%.1f" }} {{ $unit }}. {{ end -}}
            Its agent has raised no warning, so it may always have been this slow.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchslowerthanpeers"

      # ---- The watch itself

      # A target that was taken off the list is down only if its kubelet answers, or if it already was.
      - alert: LanewatchAgentDown
        expr: |2
            (
                node:lanewatch_silent_but_on:info
              or
                node:lanewatch_silent:info{always_on="true"}
              or
                node:lanewatch_silent:info{always_on!="false"} and (
                  node:lanewatch_long_uptime:seconds or node:lanewatch_silent:since_timestamp_seconds < time() - 7 * 86400
                )
            )
          and (
              up == 0
            or
              node:lanewatch_silent:info and on (instance)
              label_replace(group by (node) (up{job="kubelet"} == 1), "instance", "$1", "node", "(.+)")
            or
              node:lanewatch_silent:info and ignoring (alertname, alertstate, severity)
              ALERTS{alertname="LanewatchAgentDown", alertstate="firing"}
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the lanewatch agent does not answer."
          description: >-
            No scrape has succeeded for 15 minutes, although the node
            {{ if eq $labels.always_on "true" }}is marked always_on{{ else }}answers other scrapes, had been on for a week, or has been silent for one{{ end }}.
            Its GPUs are not being watched.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchagentdown"

      - alert: LanewatchAgentProblem
        expr: node:lanewatch_problem:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the lanewatch agent has a {{ or $labels.exported_component $labels.component }} problem."
          description: It has lasted 15 minutes. The agent's log has the error.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchagentproblem"

      - alert: LanewatchNoGpus
        expr: node:lanewatch_without_gpus:info
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }}: the lanewatch agent finds no GPU."
          description: For 15 minutes it has had nothing to watch. The node's GPUs are gone, or hidden from the agent.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchnogpus"

      # The hour lets a PC that was off for days take its first probe.
      - alert: LanewatchGpuNotProbed
        expr: node:lanewatch_unprobed_gpus:count
        for: 1h
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }}: {{ $value }} of its GPUs went unprobed for over 3 days."
          description: >-
            Their bandwidth is unknown, though their links are still watched. `lanewatch status` on the node shows
            why each is skipped; usually a job holds it.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchgpunotprobed"

      # A job that has lost all its targets is reported with their labels, for as long as they are remembered. After
      # that, only a Prometheus with no agent at all can tell.
      - alert: LanewatchNoTargets
        expr: |2
            group without (instance) (node:lanewatch_listed:timestamp_seconds)
            unless on (job, cluster) (node:lanewatch_listed:timestamp_seconds and up)
          or
            absent(node:lanewatch_listed:timestamp_seconds)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Prometheus scrapes no lanewatch agent{{ with $labels.job }} in the job {{ . }}{{ end }}.
          description: >-
            For 15 minutes {{ if $labels.job }}the job has had no target, so its GPUs are not watched
            {{- else }}no target has been an agent, so no GPU is watched{{ end }}.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchnotargets"

      # ---- `lanewatch test-alert`. Each test has an id of its own, so that a second one is no repeat of the first.

      - alert: LanewatchTest
        expr: lanewatch_test_alert_end_timestamp_seconds{severity="critical"}
        labels: &test_labels {kind: test_alert}
        annotations: &test_in_words
          summary: "{{ $labels.instance }}: this is a test, and nothing is wrong."
          description: >-
            Somebody ran `lanewatch test-alert` on {{ $labels.instance }}. A real alert from there would reach you the
            same way. The test drains nothing, and ends by itself at
            {{ $value | humanizeTimestamp | reReplaceAll ":[0-9.]+ \\+0000" "" }}.
          runbook_url: "{{ $externalURL }}/consoles/lanewatch.html#lanewatchtest"

      - alert: LanewatchTestWarning
        expr: lanewatch_test_alert_end_timestamp_seconds{severity="warning"}
        labels: *test_labels
        annotations: *test_in_words
