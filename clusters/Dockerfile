# From the repository's root: docker build --file clusters/Dockerfile --tag REGISTRY/hiddenprobe .
FROM python:3.11-slim

# Triton and torch.compile call a C or C++ compiler as they run, and LightGBM loads libgomp.
# The VM launcher calls rsync and ssh, and some of KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ gcc libc6-dev libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/hiddenprobe
COPY pyproject.toml constraints.txt README.md ./
COPY hiddenprobe hiddenprobe
COPY stages stages
COPY pipeline pipeline
# The two cloud clients are for the autoscaler on a VM head.
RUN pip install --no-cache-dir --constraint constraints.txt . boto3 google-api-python-client

WORKDIR /workspace
# NVIDIA_VISIBLE_DEVICES is not set here: on Kubernetes it would show every GPU to a pod that was given none.
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true NVIDIA_DRIVER_CAPABILITIES=compute,utility
