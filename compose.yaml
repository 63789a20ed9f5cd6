# Postgres and Sightline on one host. It needs a .env and a sightline.toml in this directory:
# see docs/how-to/deployment.md.
name: sightline

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_DB: app
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    shm_size: 256mb
    healthcheck:
      # Over TCP, since the temporary server that initializes the volume has only a Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres, --dbname=app]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  sightline:
    build:
      context: .
      args:
        EXTRAS: ${EXTRAS:-}
        DEBIAN_PACKAGES: ${DEBIAN_PACKAGES:-}
    command: [sh, -c, sightline install && exec sightline serve]
    env_file: .env
    environment:
      SIGHTLINE_DATABASE_URL: postgresql://postgres@postgres:5432/app
      # Not in the URL, where it would need percent-encoding.
      PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
      SIGHTLINE_JWT_SECRET: ${SIGHTLINE_JWT_SECRET?set it in .env}
      SIGHTLINE_HTTP__PORT: ${SIGHTLINE_HTTP__PORT:-8000}
    ports:
      - 127.0.0.1:${SIGHTLINE_HTTP__PORT:-8000}:${SIGHTLINE_HTTP__PORT:-8000}
    volumes:
      - sightline:/var/lib/sightline
      - type: bind
        source: ./sightline.toml
        target: /etc/sightline/sightline.toml
        read_only: true
        bind:
          create_host_path: false
    depends_on:
      postgres:
        condition: service_healthy
    init: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 15s
    restart: unless-stopped

volumes:
  postgres:
  sightline:
