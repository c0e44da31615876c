# OpenSearch with the plugin, the pipeline `rag` and the service. See docs/cluster.md.
name: rag-opensearch

x-python: &python
  build:
    context: ..
    dockerfile: docker/service.Dockerfile
    args:
      EXTRAS: ${RAG_OPENSEARCH_EXTRAS:-}
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-cluster: &cluster
  RAG_OPENSEARCH_URL: http://opensearch:9200
  RAG_OPENSEARCH_USERNAME: rag
  RAG_OPENSEARCH_PASSWORD: ${RAG_OPENSEARCH_PASSWORD:?see docs/cluster.md}

services:
  # Whoever has its password reads past every ACL. No port is published.
  opensearch:
    build:
      context: ..
      dockerfile: docker/opensearch.Dockerfile
    environment:
      discovery.type: single-node
      http.type: rag-password
      transport.type: rag-password
      rag.service.url: http://service:8250
      DISABLE_INSTALL_DEMO_CONFIG: "true"
      DISABLE_SECURITY_PLUGIN: "true"
      OPENSEARCH_JAVA_OPTS: -Xms${RAG_OPENSEARCH_HEAP:-1g} -Xmx${RAG_OPENSEARCH_HEAP:-1g}
      RAG_OPENSEARCH_PASSWORD: ${RAG_OPENSEARCH_PASSWORD:?see docs/cluster.md}
      RAG_OPENSEARCH_PLUGIN_SECRET: ${RAG_OPENSEARCH_PLUGIN_SECRET:?see docs/cluster.md}
    volumes:
      - indices:/usr/share/opensearch/data
    ulimits:
      nofile: 65536
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test:
        - CMD-SHELL
        # On standard input, as every user of the host can read a process's arguments.
        - >-
          printf 'user = "rag:%s"' "$$RAG_OPENSEARCH_PASSWORD" | curl --config - --fail --silent
          'http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow&timeout=3s'
      interval: 10s
      timeout: 5s
      start_period: 3m
    restart: unless-stopped
    stop_grace_period: 30s

  pipeline:
    <<: *python
    command: [pipeline, install]
    environment: *cluster
    depends_on:
      opensearch:
        condition: service_healthy

  service:
    <<: *python
    command: [serve, --index, "${RAG_OPENSEARCH_INDEX:-rag}", --host, 0.0.0.0, --port, "8250"]
    environment:
      <<: *cluster
      RAG_OPENSEARCH_API_KEY: ${RAG_OPENSEARCH_API_KEY:?see docs/cluster.md}
      RAG_OPENSEARCH_WRITE_KEY: ${RAG_OPENSEARCH_WRITE_KEY:?see docs/cluster.md}
      RAG_OPENSEARCH_PLUGIN_SECRET: ${RAG_OPENSEARCH_PLUGIN_SECRET:?see docs/cluster.md}
    # The service's other settings, such as how tokens are checked.
    env_file:
      - path: .env
        required: false
    ports:
      - 127.0.0.1:8250:8250
    volumes:
      - models:/cache
    depends_on:
      pipeline:
        condition: service_completed_successfully
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8250/ready", timeout=4)
      interval: 10s
      timeout: 5s
      # The first start downloads the models.
      start_period: 30m
    restart: unless-stopped
    # The service finishes its open requests for up to 60 s.
    stop_grace_period: 70s

volumes:
  indices:
  models:
