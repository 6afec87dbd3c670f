# Prometheus alert rules for `whyidle top --serve`. What a GPU does not report raises no alert.
groups:
  - name: whyidle
    rules:
      - alert: GpuNotAnswering
        # A GPU that this user was never allowed to open has no UUID, and is not a fault.
        expr: whyidle_gpu_up{uuid!=""} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} does not answer. Run: whyidle doctor"

      - alert: GpuHeldButIdle
        # 1 GiB is more than a CUDA context or a desktop takes.
        expr: whyidle_gpu_memory_used_bytes > 2^30 and max_over_time(whyidle_gpu_utilization_ratio[5m]) < 0.02
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} holds memory, but runs no kernels."

      - alert: GpuUtilizationLow
        # Only while it is in use, so that a job's end does not count.
        expr: avg_over_time(whyidle_gpu_utilization_ratio[15m]) < 0.5 and avg_over_time(whyidle_gpu_utilization_ratio[5m]) >= 0.02
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is idle most of the time. Run its job under: whyidle run"

      - alert: GpuThrottled
        # Any card at full load meets its power cap, so that is left out.
        expr: avg_over_time(whyidle_gpu_throttled{reason!="power_cap"}[5m]) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clocks of GPU {{ $labels.gpu }} of {{ $labels.instance }} are cut ({{ $labels.reason }})."

      - alert: GpuMemoryNearlyFull
        expr: whyidle_gpu_memory_used_bytes / whyidle_gpu_memory_capacity_bytes > 0.95
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is nearly full, or reserved by TensorFlow or JAX."

      - alert: GpuPcieLinkNarrow
        # Only under load, since a link narrows by itself to save power.
        expr: whyidle_gpu_pcie_width_ratio < 1 and avg_over_time(whyidle_gpu_utilization_ratio[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} uses only some of its PCIe lanes. Check the slot."

      - alert: JobWaitsForData
        expr: whyidle_job_ledger_ratio{basis="host", cause="input"} > 0.25
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} waits for data. Run: whyidle analyze {{ $labels.run }}"

      - alert: JobStalled
        expr: changes(whyidle_job_steps_total[15m]) == 0 and whyidle_job_steps_total
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} has stopped taking steps."
