# Publishes OpenSearch on this machine, to try answers inside `_search`. It has no passwords, so
# every local user and program can then read and change every document, past every ACL.
services:
  opensearch:
    ports:
      - 127.0.0.1:9200:9200
