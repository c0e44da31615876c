FROM python:3.11-slim AS build
WORKDIR /source
COPY LICENSE README.md pyproject.toml requirements.lock ./
COPY mappings mappings
COPY plugin plugin
COPY rag_opensearch rag_opensearch
# Such as "aws" or "aws,export". With none, the image has no torch.
ARG EXTRAS=
RUN python -m venv /opt/rag \
    && /opt/rag/bin/pip install --no-cache-dir --constraint requirements.lock ".${EXTRAS:+[$EXTRAS]}"

FROM python:3.11-slim
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home rag && install --directory --owner rag --group rag /cache
COPY --from=build /opt/rag /opt/rag
ENV PATH=/opt/rag/bin:$PATH \
    RAG_OPENSEARCH_CACHE=/cache \
    HF_HOME=/cache/huggingface
USER 10001
WORKDIR /home/rag
EXPOSE 8250
ENTRYPOINT ["rag-opensearch"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8250"]
