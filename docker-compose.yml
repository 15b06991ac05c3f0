# Kafka, two workers and a generated shop. See docs/tasks/kafka.md.
name: tiderec

x-worker: &worker
  build: .
  # Without a token, a worker serves HTTP only inside its container, for the health check.
  command: worker --brokers kafka:19092 --port 8000 ${TIDEREC_HTTP_TOKEN:+--host 0.0.0.0}
  environment:
    TIDEREC_HTTP_TOKEN: ${TIDEREC_HTTP_TOKEN:-}
  depends_on:
    kafka:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
    interval: 10s
    timeout: 5s
    retries: 6
    start_period: 5m
  stop_grace_period: 40s
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.0.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 8
    restart: unless-stopped

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8001:8000"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8002:8000"]
    volumes: ["worker-2:/data"]

  feeder:
    build: .
    entrypoint: [python, /opt/examples/shop.py, "kafka:19092"]
    depends_on:
      worker-1:
        condition: service_healthy
      worker-2:
        condition: service_healthy

volumes:
  kafka:
  worker-1:
  worker-2:
