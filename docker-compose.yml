# Kafka, Redis, the updater and the page, fed by a simulated marketplace.
#   docker compose up            then open http://127.0.0.1:8000/#token=local-demo
#   docker compose up updater    the same services for your own events: no page, no simulation
name: renown

x-renown: &renown
  build: .
  restart: unless-stopped
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}

x-settings: &settings
  RENOWN_KAFKA: kafka:19092
  RENOWN_STORE: redis://redis:6379

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # The image drops all of its defaults once one of these is set.
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --list, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 15s
      retries: 12

  redis:
    image: redis:8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      retries: 12

  updater:
    <<: *renown
    command: [run, --metrics, "0.0.0.0:9464"]
    environment:
      <<: *settings
      RENOWN_SCALE: "${RENOWN_SCALE:-1:5}"
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/ready')"]
      interval: 5s
      start_period: 2m

  page:
    <<: *renown
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *settings
      RENOWN_TOKEN: "${RENOWN_TOKEN:-local-demo}"
    ports: ["127.0.0.1:8000:8000"]
    depends_on:
      updater: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s
      start_period: 1m

  market:
    <<: *renown
    restart: "no"
    entrypoint: [sh, -c]
    command:
      - >-
        renown simulate --tasks 200000 --workers 300 --seed 1 --out market.parquet &&
        exec renown publish market.parquet --rate 20
    environment: *settings
    depends_on:
      updater: {condition: service_healthy}

volumes:
  kafka:
  redis:
