# From the project's root: docker build -f deploy/Dockerfile -t aptl-mcp:0.1.0 .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/aptl-mcp && /opt/aptl-mcp/bin/pip install --no-cache-dir "/source[otel]"

FROM python:3.11-slim
# The history server reads its clone with git.
RUN apt-get update && apt-get install --yes --no-install-recommends git && rm -r /var/lib/apt/lists/*
RUN groupadd --gid 10001 aptl && useradd --uid 10001 --gid 10001 --create-home aptl \
    && install -d -m 700 -o aptl -g aptl /state
COPY --from=build /opt/aptl-mcp /opt/aptl-mcp
ENV PATH=/opt/aptl-mcp/bin:$PATH APTL_STATE_DIR=/state KNOWLEDGE_STORE=/state/knowledge.db
USER 10001:10001
WORKDIR /home/aptl
# Holds the record, the host keys and the knowledge store.
VOLUME /state
EXPOSE 8000
ENTRYPOINT ["aptl-mcp"]
CMD ["--help"]
