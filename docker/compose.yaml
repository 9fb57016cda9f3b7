# One server that keeps its sessions in a volume, and Prometheus.
#   MODELS=/path/to/models docker compose -f docker/compose.yaml up
name: gruve

services:
  gruve:
    image: gruve:0.1.0
    build: {context: .., dockerfile: docker/Dockerfile}
    environment:
      GRUVE_STATE: /state
    volumes:
      - ${MODELS:-../examples/digits/models}:/models:ro
      - state:/state
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    read_only: true
    # A model that comes from the state store is unpacked here.
    tmpfs: [/tmp]
    cap_drop: [ALL]
    restart: unless-stopped
    # Calls get 8 seconds to finish, and the last checkpoint 5.
    stop_grace_period: 20s

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

volumes:
  state:
