nux:
  enabled: false
telemetry:
  enabled: false

# Runs launched from the UI or the schedule queue up instead of overlapping.
concurrency:
  runs:
    max_concurrent_runs: 1

# Fails a run that never starts, or never stops when told to. A run may take as long as it needs.
run_monitoring:
  enabled: true
