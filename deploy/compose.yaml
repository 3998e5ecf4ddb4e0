# Corral and Valkey on one host, built from this repository: docker compose -f deploy/compose.yaml up
# Clients use 127.0.0.1:7420, and the status page is at http://127.0.0.1:7421.
name: corral

services:
  corral:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      CORRAL_VALKEY: valkey://valkey:6379
      # Before you publish a port beyond this host, replace this with CORRAL_TOKEN.
      CORRAL_ALLOW_UNAUTHENTICATED: "true"
    ports:
      - 127.0.0.1:7420:7420
      - 127.0.0.1:7421:7421
    # The server waits for Valkey by itself.
    depends_on: [valkey]
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]

  valkey:
    image: valkey/valkey:9
    command: [valkey-server, --save, "", --maxmemory, 256mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped
