# Two targets: `aggregator`, which has no torch, and `wardfed`, for sites and the coordinator.
FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /src
COPY requirements.lock ./
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home wardfed \
    && install -d -o wardfed -m 700 /state /state/aggregator /state/coordinator \
       /state/sites /state/sites/site-1 /state/sites/site-2 /state/sites/site-3 \
       /state/heads /state/heads/site-1 /state/heads/site-2 /state/heads/site-3

FROM base AS aggregator
COPY deploy/aggregator-requirements.txt ./
RUN pip install --constraint requirements.lock --requirement aggregator-requirements.txt
COPY . .
RUN pip install --no-deps .
USER wardfed
CMD ["wardfed", "server", "run", "--dir", "/state/aggregator"]

FROM base AS wardfed
RUN pip install --constraint requirements.lock torch
COPY . .
RUN pip install --constraint requirements.lock .
USER wardfed
CMD ["wardfed", "--help"]
