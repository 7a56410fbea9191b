# Every key, none at its default.
name: users
source:
  project: acme
  instance: main
  table: users_v1
  app_profile: live
  batch_app_profile: batch
target: {project: acme, instance: next, table: users_v2, endpoint: "127.0.0.1:8086"}
control: {table: moves}
read_profiles:
  analytics: {target: analytics-v2}
key: "{tenant}#{user}#{period}"
layout:
  kind: pack
  key: "{tenant}#{user}#"
exclude:
  families: [debug]
  columns: ["stats:légacy"]
  keys: ["{tenant}#tmp#{rest}"]
  before: 2024-01-31
timing: {poll: 1s, lease: 1m, write_timeout: 5s, grace: 15s, max_stale: 2h}
gates:
  soak: 0
  final_soak: 48h
  min_match_rate: 0.999
  max_latency_ratio: 1.5
  services: [api, ingest]
shadow: {sample: 0}
monitoring: {tenant_series: 50}
guard: {window: 1m, max_error_rate: 0.05, max_mismatches: 2, max_latency_ratio: 5, min_requests: 010}
rollout:
  max_in_flight: 50
  hours: {days: [mon, Friday], from: 9:00, to: 17:30, zone: UTC}
  waves:
    - name: internal
      tenants: [007, 1e3, no, null, 2024-01-31, "a b", !!binary /w==]
    - {percent: 10%, min_size: 1KiB, max_size: 1.5 GB, max_in_flight: 5, slice: 2}
    - rest: true
finished: true
