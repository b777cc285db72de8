# Any image with Python 3.10+ and torch 2.11+ will do. Its torch is kept as it is.
ARG BASE=pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
FROM ${BASE}

# The base's interpreter, where the search for one that has torch would not find it.
ARG PYTHON=
USER 0
COPY meshproof/launchers/image/install.sh /opt/meshproof/install.sh
RUN sh /opt/meshproof/install.sh dependencies

COPY meshproof /opt/meshproof/src/meshproof
COPY suite /opt/meshproof/src/suite
RUN sh /opt/meshproof/install.sh suite

# Any user id works, with or without a name, and nothing is written outside /tmp and /dev/shm.
ENV HOME=/tmp USER=meshproof
USER 65532:65532
WORKDIR /tmp
RUN ["/usr/local/bin/meshproof-node", "--mode=list", "--device=cpu", "--profile=smoke"]
RUN ["/usr/local/bin/meshproof", "gate", "--help"]

LABEL app.kubernetes.io/name=meshproof
ENTRYPOINT ["/usr/local/bin/meshproof-node"]
CMD []
