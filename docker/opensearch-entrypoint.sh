#!/usr/bin/env bash
# Put the plugin's secret in the keystore as the container starts, so that no image holds it.
set -euo pipefail

: "${RAG_OPENSEARCH_PLUGIN_SECRET:?is not set. Give it the value that the service has.}"
# printf is built in, so the secret is in no command line.
printf '%s' "$RAG_OPENSEARCH_PLUGIN_SECRET" |
    bin/opensearch-keystore add --stdin --force rag.service.secret
unset RAG_OPENSEARCH_PLUGIN_SECRET

exec ./opensearch-docker-entrypoint.sh "$@"
