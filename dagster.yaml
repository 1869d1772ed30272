nux:
  enabled: false
telemetry:
  enabled: false

# Runs launched from the UI or the schedule queue up instead of overlapping.
concurrency:
  runs:
    max_concurrent_runs: 1

# A run whose process was killed would otherwise hold its place in the queue for ever.
run_monitoring:
  enabled: true
  max_runtime_seconds: 43200
