# A lab's server: PostgreSQL, the dashboard and workers. docs/deployment.md lists the variables for .env.

x-layerspectra: &layerspectra
  build:
    context: .
    args:
      UID: ${LAYERSPECTRA_UID:-1000}
  init: true
  environment:
    LAYERSPECTRA_HOME: /data
    LAYERSPECTRA_DATABASE_URL: postgresql://layerspectra@database:5432/layerspectra
    LAYERSPECTRA_PUBLIC_URL: ${LAYERSPECTRA_PUBLIC_URL:-}
    PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
  volumes:
    - ${LAYERSPECTRA_FOLDER:-home}:/data
  security_opt:
    - no-new-privileges:true

x-service: &service
  <<: *layerspectra
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    migrate:
      condition: service_completed_successfully

x-worker: &worker
  <<: *service
  healthcheck:
    test: [CMD, layerspectra, check-worker]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  database:
    image: postgres:17
    command: [postgres, -c, max_connections=300] # a server takes up to 30, and a worker about 10
    restart: unless-stopped
    environment:
      POSTGRES_USER: layerspectra
      POSTGRES_DB: layerspectra
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    ports:
      - ${POSTGRES_LISTEN:-127.0.0.1:5432}:5432
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, since the server that runs while the image sets itself up answers only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, layerspectra]
      interval: 5s
      timeout: 5s
      retries: 12

  migrate:
    <<: *layerspectra
    command: [layerspectra, migrate]
    depends_on:
      database:
        condition: service_healthy

  server:
    <<: *service
    command: [layerspectra, serve, --host, 0.0.0.0, --port, "8050"]
    ports:
      - ${LAYERSPECTRA_LISTEN:-127.0.0.1:8050}:8050
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import httpx; httpx.get('http://127.0.0.1:8050/api/health', trust_env=False).raise_for_status()
      interval: 15s
      timeout: 10s
      start_period: 60s

  worker:
    <<: *worker
    hostname: compose-cpu
    command: [layerspectra, worker, --device, cpu]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    hostname: compose-gpu
    command: [layerspectra, worker]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  database:
  home:
