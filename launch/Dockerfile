# The image that launch/gke.py runs. Its build context is the root of the checkout.
# Cluster Toolkit replaces the entry point with bash, so the base must have bash.
FROM python:3.12-slim

# Extras of setup.py. For GPUs, put cuda (CUDA 13) or cuda12 in place of tpu.
ARG EXTRAS=gcs,tpu
# Further packages, separated by spaces.
ARG PACKAGES=""

# GKE mounts the NVIDIA driver's libraries here.
ENV PYTHONUNBUFFERED=1 LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /app

COPY setup.py pyproject.toml README.md LICENSE launch/install.sh ./
COPY configs configs
COPY msmrc_jax msmrc_jax
RUN set -f && pip install --no-cache-dir uv \
    && UV_NO_CACHE=1 bash install.sh uv /usr/local/bin/python "$EXTRAS" $PACKAGES

ENTRYPOINT ["msmrc"]
