# promtool test rules prometheus/rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a restart is no alert, and a daemon that stays down is one
    interval: 1m
    input_series:
      - series: up{job="route-traces", instance="restarts"}
        values: 1 0 0 1x10
      - series: up{job="route-traces", instance="down"}
        values: 1 0x12
    alert_rule_test:
      - { eval_time: 3m, alertname: RouteTracesDaemonDown, exp_alerts: [] }
      - eval_time: 10m
        alertname: RouteTracesDaemonDown
        exp_alerts:
          - exp_labels: { job: route-traces, instance: down, severity: warning }
            exp_annotations:
              summary: route-traces is not running on down
              description: Nothing watches the router there. Run `traces-client doctor` on it.

  - name: a warning is passed on, and an info is not
    interval: 1m
    input_series:
      - series: route_traces_alerts_firing{instance="a", rule="legacy-marker", severity="warning"}
        values: 0 1
      - series: route_traces_alerts_firing{instance="a", rule="never-finalized", severity="info"}
        values: 1 1
    alert_rule_test:
      - { eval_time: 0m, alertname: RouteTracesWarning, exp_alerts: [] }
      - eval_time: 1m
        alertname: RouteTracesWarning
        exp_alerts:
          - exp_labels: { instance: a, rule: legacy-marker, severity: warning }
            exp_annotations:
              summary: legacy-marker is firing on a
              description: "`traces-client alerts` on that machine gives the cause and the fix."

  - name: old legacy lines are no alert, and a rising share is one
    interval: 1m
    input_series:
      - series: route_traces_decisions_total{instance="a", health_state="no_row"}
        values: 0+1x200
      - series: route_traces_decisions_total{instance="b", health_state="legacy"}
        values: 500x100 501+1x99
    alert_rule_test:
      - { eval_time: 100m, alertname: RouteTracesFleetLegacyShare, exp_alerts: [] }
      - eval_time: 200m
        alertname: RouteTracesFleetLegacyShare
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: Over a fifth of the fleet's decisions in the last day had a legacy marker
              description: A router change that drops health= may be rolling out.

  - name: an agent must fail often, and on several machines
    interval: 1m
    input_series:
      - { series: 'route_traces_agent_recent_results{instance="a", agent="bad", result="failed"}', values: 3x20 }
      - { series: 'route_traces_agent_recent_results{instance="b", agent="bad", result="failed"}', values: 2x20 }
      - { series: 'route_traces_agent_recent_results{instance="b", agent="bad", result="clean"}', values: 6x20 }
      - { series: 'route_traces_agent_recent_results{instance="b", agent="bad", result="unknown"}', values: 90x20 }
      - { series: 'route_traces_agent_recent_results{instance="a", agent="local", result="failed"}', values: 9x20 }
      - { series: 'route_traces_agent_recent_results{instance="a", agent="busy", result="failed"}', values: 4x20 }
      - { series: 'route_traces_agent_recent_results{instance="b", agent="busy", result="failed"}', values: 4x20 }
      - { series: 'route_traces_agent_recent_results{instance="b", agent="busy", result="clean"}', values: 80x20 }
    alert_rule_test:
      - eval_time: 20m
        alertname: RouteTracesFleetAgentFailing
        exp_alerts:
          - exp_labels: { agent: bad, severity: warning }
            exp_annotations:
              summary: bad failed in over 30% of the fleet's dispatches in the last day
              description: "`traces-client failures --since 1d` on a machine that runs it says how."
