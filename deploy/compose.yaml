# An API server, three workers, PostgreSQL and Temporal on one machine. See docs/deployment.md.
# This file has not been run: the tests start the same programs without containers.
name: stepwell

x-stepwell: &stepwell
  build:
    context: ..
    dockerfile_inline: |
      FROM python:3.13-slim
      COPY pyproject.toml README.md /stepwell/
      COPY src /stepwell/src
      RUN pip install --no-cache-dir "/stepwell[temporal,models,encryption]"
      USER nobody
      WORKDIR /project
      ENTRYPOINT ["stepwell"]
  volumes:
    - ${PROJECT:?Set PROJECT to the full path of the folder with your langgraph.json}:/project:ro
  environment:
    STEPWELL_DB: postgresql://stepwell:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}@postgres/stepwell
    STEPWELL_API_KEYS: ${STEPWELL_API_KEYS:?Set STEPWELL_API_KEYS to name:key}
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }
  restart: unless-stopped
  # Longer than --drain-seconds.
  stop_grace_period: 35s

services:
  api:
    <<: *stepwell
    command: serve --host 0.0.0.0 --temporal temporal:7233
    ports: ["127.0.0.1:2024:2024"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:2024/ready')"]
      interval: 10s

  worker:
    <<: *stepwell
    command: worker --temporal temporal:7233
    deploy: { replicas: 3 }

  postgres:
    image: pgvector/pgvector:pg17
    command: postgres -c max_connections=200
    environment:
      POSTGRES_USER: stepwell
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, stepwell]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # Temporal's single-process server. For production, use a cluster or Temporal Cloud.
  temporal:
    image: temporalio/temporal
    command: server start-dev --ip 0.0.0.0 --headless --db-filename /home/temporal/temporal.db
    volumes: [temporal:/home/temporal]
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
  temporal:
