# One broker, two workers, ingestion and the web page.
# From this machine the collection is kafka://127.0.0.1:9092/photos.
name: topclass

x-topclass: &topclass
  build: .
  init: true
  restart: on-failure

x-healthcheck: &healthcheck
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 180s

x-worker: &worker
  <<: *topclass
  command: worker kafka://kafka:19092/photos --data /data/shards --shards 4 --standbys 1 --http-host 0.0.0.0 --http-port 9100
  stop_grace_period: 30s
  depends_on:
    kafka: {condition: service_healthy}
  healthcheck: &http-healthcheck
    <<: *healthcheck
    test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9100/health')"]

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: on-failure
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 30s
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 3000
    healthcheck:
      <<: *healthcheck
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:9101:9100"]
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:9102:9100"]
    volumes: ["worker-2:/data"]

  # It waits for the topic `crawl`, whose records are like {"url": ID, "image": BASE64}. Change the flags to match yours.
  ingest:
    <<: *topclass
    command: ingest kafka://kafka:19092/photos --from-topic crawl --id-field url --image-field image --http-host 0.0.0.0 --http-port 9100
    environment:
      HF_HOME: /data/models
    ports: ["127.0.0.1:9103:9100"]
    volumes: ["ingest:/data"]
    depends_on:
      worker-1: {condition: service_healthy}
    healthcheck: *http-healthcheck

  web:
    <<: *topclass
    command: serve kafka://kafka:19092/photos --host 0.0.0.0 --port 8000 --uploads /data/uploads
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["web:/data"]
    depends_on:
      worker-1: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health')"]

volumes:
  kafka:
  worker-1:
  worker-2:
  ingest:
  web:
