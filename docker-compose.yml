# Three brokers, a registry, a UI and two feedline workers, fed by the simulators. See docs/compose.md.
name: feedline-demo

x-kafka: &kafka
  image: apache/kafka:4.3.1
  restart: unless-stopped
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:19092"]
    interval: 15s
    timeout: 30s
    start_period: 120s

# Setting any property discards all of the image's own.
x-kafka-environment: &kafka-environment
  CLUSTER_ID: ZmVlZGxpbmUtY29tcG9zZQ
  KAFKA_HEAP_OPTS: -Xmx768m
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: INSIDE://:19092,CONTROLLER://:19093,OUTSIDE://:9092
  KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,OUTSIDE:PLAINTEXT
  KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka-1:19093,2@kafka-2:19093,3@kafka-3:19093
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_DEFAULT_REPLICATION_FACTOR: "3"
  KAFKA_MIN_INSYNC_REPLICAS: "2"
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "3"
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "6"
  KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "3"
  KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "2"
  KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "6"
  # The three share a machine, so a power cut takes every replica's unflushed records at once.
  KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1"
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"

x-after-kafka: &after-kafka
  kafka-1: {condition: service_healthy}
  kafka-2: {condition: service_healthy}
  kafka-3: {condition: service_healthy}

x-worker: &worker
  build: .
  command: [feedline, run]
  init: true
  restart: unless-stopped
  stop_grace_period: 20s
  volumes:
    - ./docker/feedline.toml:/deployment/feedline.toml:ro
    - connectors:/deployment/connectors:ro
    - processors:/deployment/processors:ro
  depends_on:
    registry: {condition: service_healthy}
    simulators: {condition: service_healthy}
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:9400'); c.request('GET', '/healthz'); assert c.getresponse().status == 200"]
    interval: 10s
    timeout: 10s
    start_period: 60s

services:
  kafka-1:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "1"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-1:19092,OUTSIDE://127.0.0.1:9092
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka-1:/var/lib/kafka/data"]

  kafka-2:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "2"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-2:19092,OUTSIDE://127.0.0.1:9093
    ports: ["127.0.0.1:9093:9092"]
    volumes: ["kafka-2:/var/lib/kafka/data"]

  kafka-3:
    <<: *kafka
    environment:
      <<: *kafka-environment
      KAFKA_NODE_ID: "3"
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka-3:19092,OUTSIDE://127.0.0.1:9094
    ports: ["127.0.0.1:9094:9092"]
    volumes: ["kafka-3:/var/lib/kafka/data"]

  # It keeps its schemas in Kafka, so it needs no volume.
  registry:
    image: ghcr.io/aiven-open/karapace:6.2.0
    command: [python3, -m, karapace]
    restart: unless-stopped
    environment:
      KARAPACE_KARAPACE_REGISTRY: "true"
      KARAPACE_BOOTSTRAP_URI: kafka-1:19092,kafka-2:19092,kafka-3:19092
      KARAPACE_REPLICATION_FACTOR: "3"
      KARAPACE_COMPATIBILITY: BACKWARD
      KARAPACE_HOST: 0.0.0.0
      KARAPACE_PORT: "8081"
      KARAPACE_ADVERTISED_HOSTNAME: registry
      KARAPACE_ADVERTISED_PROTOCOL: http
      KARAPACE_LOG_LEVEL: WARNING
    ports: ["127.0.0.1:8081:8081"]
    depends_on: *after-kafka
    healthcheck:
      test: [CMD, python3, healthcheck.py, "http://127.0.0.1:8081/_health"]
      interval: 10s
      timeout: 30s
      start_period: 120s

  ui:
    image: ghcr.io/kafbat/kafka-ui:v1.5.0
    restart: unless-stopped
    environment:
      KAFKA_CLUSTERS_0_NAME: feedline
      KAFKA_CLUSTERS_0_BOOTSTRAPSERVERS: kafka-1:19092,kafka-2:19092,kafka-3:19092
      KAFKA_CLUSTERS_0_SCHEMAREGISTRY: http://registry:8081
      KAFKA_CLUSTERS_0_READONLY: "true"
      # Otherwise it shows aborted records, which look like repeats.
      KAFKA_CLUSTERS_0_CONSUMERPROPERTIES_ISOLATION_LEVEL: read_committed
    ports: ["127.0.0.1:8080:8080"]
    depends_on: *after-kafka
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/actuator/health"]
      interval: 15s
      timeout: 10s
      start_period: 120s

  # It writes the workers' config files once it listens, news.py last.
  simulators:
    build: .
    command: [feedline, simulate, --host, 0.0.0.0, --port, "9500", --advertise, simulators, --write, /deployment]
    init: true
    volumes:
      - ./connectors:/shipped/connectors:ro
      - ./processors:/shipped/processors:ro
      - connectors:/deployment/connectors
      - processors:/deployment/processors
    healthcheck:
      test: [CMD, test, -f, /deployment/processors/news.py]
      interval: 2s
      start_period: 60s

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:9400:9400"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:9401:9400"]

# Named in full, so that no project name can put simulated and real records together.
volumes:
  kafka-1: {name: feedline-demo-kafka-1}
  kafka-2: {name: feedline-demo-kafka-2}
  kafka-3: {name: feedline-demo-kafka-3}
  connectors: {name: feedline-demo-connectors}
  processors: {name: feedline-demo-processors}
