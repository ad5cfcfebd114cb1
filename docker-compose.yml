# Copy .env.example to .env and fill it in, then: docker compose up --detach --build
# docs/operations/cluster.md has the rest.

x-cluster: &cluster
  ROWCALL_DATABASE_URL: postgresql://rowcall:${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}@postgres:5432/rowcall
  ROWCALL_BROKER_URL: redis://:${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}@redis:6379/0
  ROWCALL_LOG_FORMAT: ${ROWCALL_LOG_FORMAT:-text}

x-service: &service
  restart: unless-stopped
  logging:
    driver: local # Unlike the default, it rotates.

x-node: &node
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

x-check: &check
  interval: 10s
  timeout: 5s
  retries: 3
  start_period: 60s

x-heartbeat: &heartbeat
  <<: *check
  test: ["CMD-SHELL", 'find "$$ROWCALL_HEARTBEAT_FILE" -mmin -1 | grep -q .']

services:
  postgres:
    <<: *service
    image: postgres:17
    command: ["postgres", "-c", "max_connections=200"]
    shm_size: 256mb
    environment:
      POSTGRES_USER: rowcall
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
    volumes:
      - store:/var/lib/postgresql/data
    healthcheck:
      <<: *check
      # Over TCP, since the server that sets up a new volume answers on the socket and then stops.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "rowcall"]

  redis:
    <<: *service
    image: redis:7
    user: redis
    # Settings come on standard input, to keep the password out of the process list. Messages only wake workers, so
    # nothing is saved.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        save ""
        requirepass "$$REDISCLI_AUTH"
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set REDIS_PASSWORD in .env}
    healthcheck:
      <<: *check
      test: ["CMD-SHELL", "redis-cli -p 6379 ping | grep -q PONG"]

  migrate:
    <<: *node
    restart: "no"
    command: ["sh", "-c", "rowcall migrate && rowcall apply -f /project/rowcall.yaml"]
    environment:
      <<: *cluster
      ROWCALL_SECRET_KEY: ${ROWCALL_SECRET_KEY:-}
    volumes:
      - &project
        type: bind
        source: ${ROWCALL_PROJECT:?set ROWCALL_PROJECT in .env}
        target: /project
        read_only: true
    depends_on:
      postgres: {condition: service_healthy}

  api:
    <<: *node
    command: ["rowcall", "api", "--host", "0.0.0.0", "--port", "8000"]
    environment: *cluster
    ports:
      - 127.0.0.1:${ROWCALL_API_PORT:-8000}:8000
    healthcheck:
      <<: *check
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]

  worker:
    <<: *node
    command: ["rowcall", "worker", "--processes", "${ROWCALL_WORKER_PROCESSES:-2}"]
    env_file: .env
    environment:
      <<: *cluster
      ROWCALL_HEARTBEAT_FILE: /tmp/heartbeat
      ROWCALL_SECRET_KEY: ${ROWCALL_SECRET_KEY:-}
    volumes:
      - *project
      - files:/files
    stop_grace_period: 30s
    healthcheck: *heartbeat

  beat:
    <<: *node
    command: ["rowcall", "beat"]
    environment:
      <<: *cluster
      ROWCALL_HEARTBEAT_FILE: /tmp/heartbeat
    healthcheck: *heartbeat

  flower:
    <<: *node
    command: ["rowcall", "flower", "--host", "0.0.0.0", "--port", "5555"]
    environment:
      <<: *cluster
      ROWCALL_FLOWER_AUTH: rowcall:${FLOWER_PASSWORD:?set FLOWER_PASSWORD in .env}
    ports:
      - 127.0.0.1:${ROWCALL_FLOWER_PORT:-5555}:5555
    healthcheck:
      <<: *check
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:5555/healthcheck')"]

volumes:
  store:
  files:
