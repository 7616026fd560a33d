# Merge this into the configuration of a Prometheus that may list and watch the pods.
rule_files:
  - alerts.yaml

scrape_configs:
  # Pods are scraped directly, so that unready ones are included.
  - job_name: renown
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [renown]
        selectors:
          - {role: pod, label: app.kubernetes.io/name=renown}
    relabel_configs:
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http, action: keep}
      - {source_labels: [__meta_kubernetes_pod_phase], regex: Succeeded|Failed, action: drop}
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: job
        replacement: renown-$1
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: instance}
