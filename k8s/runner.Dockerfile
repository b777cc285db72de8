# The runner alone, without torch, for cronjob.yaml. From the repository's root:
#   docker build -f k8s/runner.Dockerfile -t REGISTRY/meshproof-runner:TAG .
ARG BASE=python:3.12-slim
FROM ${BASE}

COPY pyproject.toml README.md LICENSE Dockerfile /src/
COPY meshproof /src/meshproof
COPY suite /src/suite
RUN python -m venv /opt/runner && /opt/runner/bin/pip install --no-cache-dir /src && rm -r /src

ENV PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["/opt/runner/bin/meshproof"]
