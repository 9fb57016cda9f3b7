# For compose.yaml.
global:
  scrape_interval: 5s

scrape_configs:
  - job_name: gruve
    static_configs:
      - targets: ["gruve:8002"]
