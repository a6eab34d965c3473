# This file has not been built: the project's tests have no Docker engine.
#
#   docker build -t brisq .                     the command, which serves by default
#   docker build -t brisq-ray --target ray .    a node of a Ray cluster, with the Python package

FROM rust:1.95-bookworm AS source
WORKDIR /src
COPY . .

FROM source AS command
RUN cargo build --release --locked

FROM source AS wheel
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip \
    && pip3 wheel --no-deps --wheel-dir /wheels .

FROM python:3.12-slim-bookworm AS ray
# KubeRay's probes use wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheels,target=/wheels pip install --no-cache-dir "$(echo /wheels/brisq-*.whl)[ray]"
RUN useradd --create-home brisq && install -d -o brisq /models
USER brisq
ENV HF_HOME=/models RAY_USAGE_STATS_ENABLED=0
VOLUME /models
CMD ["ray", "start", "--head", "--block"]

FROM debian:bookworm-slim
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/*
COPY --from=command /src/target/release/brisq /usr/local/bin/
RUN useradd --create-home brisq && install -d -o brisq /models
USER brisq
ENV HF_HOME=/models LLAMA_ARG_HOST=0.0.0.0
VOLUME /models
EXPOSE 8080
ENTRYPOINT ["brisq"]
CMD ["serve"]
