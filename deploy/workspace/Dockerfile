# What a container sees. Build from this folder:
#   docker build --target standard --tag skillyard-workspace:standard .
#   docker build --target full --tag skillyard-workspace:full .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS standard
ARG DEBIAN_FRONTEND=noninteractive
# Without EXTERNALLY-MANAGED, a plain `pip install` finds the system read-only and installs into $HOME.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        ca-certificates curl file git jq nodejs npm procps python-is-python3 python3 python3-pip python3-venv \
        ripgrep sqlite3 unzip xz-utils zip \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* /usr/lib/python3*/EXTERNALLY-MANAGED
RUN useradd --uid 1000 --home-dir /home/sandbox --shell /bin/bash sandbox
COPY requirements.txt /usr/local/share/skillyard/requirements.txt
RUN python3 -m pip install --no-cache-dir --requirement /usr/local/share/skillyard/requirements.txt

FROM standard AS full
ARG DEBIAN_FRONTEND=noninteractive
# Slim bases leave out the folder in which the JDK's installer puts its manual.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && apt-get install --yes --no-install-recommends build-essential default-jdk-headless golang-go python3-dev \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
