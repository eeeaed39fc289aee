# Alerting rules for a scrape job named route-traces. See docs/metrics.md.
groups:
  - name: route-traces
    rules:
      - alert: RouteTracesDaemonDown
        expr: up{job="route-traces"} == 0 or route_traces_daemon_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "route-traces is not running on {{ $labels.instance }}"
          description: "Nothing watches the router there. Run `traces-client doctor` on it."

      # The daemon has applied its own hysteresis and mutes, so there is no `for`.
      - alert: RouteTracesWarning
        expr: route_traces_alerts_firing{severity!="info"} > 0
        annotations:
          summary: "{{ $labels.rule }} is firing on {{ $labels.instance }}"
          description: "`traces-client alerts` on that machine gives the cause and the fix."

      # Catches a fault that is spread too thinly to fire on any one machine.
      - alert: RouteTracesFleetLegacyShare
        expr: >
          sum(increase(route_traces_decisions_total{health_state="legacy"}[1d]))
            / sum(increase(route_traces_decisions_total[1d])) > 0.2
          and sum(increase(route_traces_decisions_total[1d])) >= 30
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Over a fifth of the fleet's decisions in the last day had a legacy marker"
          description: "A router change that drops health= may be rolling out."

      # Catches an agent that fails too seldom on any one machine to be noticed there.
      - alert: RouteTracesFleetAgentFailing
        expr: >
          sum by (agent) (route_traces_agent_recent_results{result="failed"})
            / sum by (agent) (route_traces_agent_recent_results{result=~"failed|approved|clean"}) > 0.3
          and sum by (agent) (route_traces_agent_recent_results{result="failed"}) >= 5
          and count by (agent) (route_traces_agent_recent_results{result="failed"} > 0) >= 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.agent }} failed in over 30% of the fleet's dispatches in the last day"
          description: "`traces-client failures --since 1d` on a machine that runs it says how."
