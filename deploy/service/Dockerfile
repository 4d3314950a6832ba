# The service. Build from the repository's root:
#   docker build --file deploy/service/Dockerfile --tag skillyard .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS dependencies
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 python3-venv \
    && rm -rf /var/lib/apt/lists/* /var/cache/apt/* \
    && python3 -m venv /opt/skillyard \
    && useradd --uid 10001 --home-dir /data skillyard \
    && install --directory --owner skillyard --mode 700 /data
ENV PATH=/opt/skillyard/bin:/usr/local/bin:/usr/bin:/bin

COPY requirements/runtime.txt /opt/skillyard/requirements.txt
RUN pip install --no-cache-dir --requirement /opt/skillyard/requirements.txt

FROM dependencies
COPY . /usr/src/skillyard
RUN pip install --no-cache-dir --constraint /opt/skillyard/requirements.txt "/usr/src/skillyard[tracing]"

USER 10001
WORKDIR /data
ENV SKILLYARD_DATA_DIR=/data SKILLYARD_HOST=0.0.0.0 SKILLYARD_RUNTIME=docker
EXPOSE 8420
ENTRYPOINT ["skillyard"]
CMD ["serve"]
