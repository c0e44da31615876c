FROM maven:3.9-eclipse-temurin-21 AS build
WORKDIR /plugin
COPY plugin/pom.xml ./
COPY plugin/src src
RUN mvn --batch-mode --strict-checksums -Dmaven.test.skip package

FROM opensearchproject/opensearch:3.5.0
COPY --from=build --chmod=644 /plugin/target/3.5.0/rag-opensearch-3.5.0.zip /tmp/plugin.zip
RUN bin/opensearch-plugin install --batch file:///tmp/plugin.zip
COPY --chmod=755 docker/opensearch-entrypoint.sh ./rag-entrypoint.sh
ENTRYPOINT ["./rag-entrypoint.sh"]
CMD ["opensearch"]
