# Two replicas that share their sessions through Valkey, behind HAProxy on ports 8000 and 8001.
# gruve's own clients can also go straight to them, on ports 8011 and 8012.
#   MODELS=/path/to/models docker compose -f docker/compose.replicas.yaml up
name: gruve-replicas

x-replica: &replica
  image: gruve:0.1.0
  environment:
    GRUVE_STATE: redis://valkey:6379
    # Time for HAProxy to see that it is unready.
    GRUVE_DRAIN_DELAY: "2"
  volumes:
    - ${MODELS:-../examples/digits/models}:/models:ro
  depends_on:
    valkey: {condition: service_healthy}
  read_only: true
  # A model that comes from the state store is unpacked here.
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  # After the delay, calls get 8 seconds to finish, and the last checkpoint 5.
  stop_grace_period: 20s

services:
  gruve-1:
    <<: *replica
    ports: ["127.0.0.1:8011:8001"]

  gruve-2:
    <<: *replica
    ports: ["127.0.0.1:8012:8001"]

  valkey:
    image: valkey/valkey:9
    # A write is on disk before Valkey answers, so what gruve calls durable is.
    command: [valkey-server, --appendonly, "yes", --appendfsync, always]
    volumes:
      - valkey:/data
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 2s
      start_period: 60s
    restart: unless-stopped

  haproxy:
    image: haproxy:2.6
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    depends_on: [gruve-1, gruve-2]
    read_only: true
    restart: unless-stopped

volumes:
  valkey:
