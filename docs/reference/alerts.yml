# Prometheus alerting rules. runbook.md says what to do about each.
groups:
  - name: sightline
    rules:
      - alert: SightlineSurfaceIsUnavailable
        expr: sightline_surface_available == 0
        for: 1m
      - alert: SightlineBuildHasNoWorker
        expr: sightline_waiting_for_worker > 0
        for: 1m
      - alert: SightlineQueueIsOld
        expr: sightline_queue_age_seconds > 300
      - alert: SightlineJobsFail
        expr: increase(sightline_job_failures_total[10m]) > 5
      - alert: SightlineErasureIsOverdue
        expr: sightline_erasures_overdue > 0
      - alert: SightlineScrubIsOverdue
        # upkeep.scrub_hours, in seconds
        expr: sightline_unscrubbed_age_seconds > 86400
      - alert: SightlineQuarantine
        expr: sightline_quarantined_documents > 0
        for: 15m
      - alert: SightlineIndexDrifted
        expr: sightline_mismatched_documents > 0
      - alert: SightlineRejectsMostCandidates
        expr: >
          sum(rate(sightline_candidates_total{outcome="rejected"}[15m]))
          / sum(rate(sightline_candidates_total[15m])) > 0.9
        for: 15m
      - alert: SightlineSearchIsSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(sightline_search_seconds_bucket[10m]))) > 0.25
        for: 10m
      - alert: SightlineStatusAlerts
        expr: sightline_alerts > 0
        for: 5m
