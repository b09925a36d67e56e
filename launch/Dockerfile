# The image that launch/gke.py runs. Its build context is the root of the checkout.
# XPK replaces the entry point with bash, so the base must have bash.
FROM python:3.12-slim

ENV PYTHONUNBUFFERED=1
WORKDIR /app

COPY setup.py pyproject.toml README.md LICENSE ./
COPY configs configs
COPY msmrc_jax msmrc_jax
RUN pip install --no-cache-dir ".[tpu,gcs]"

ENTRYPOINT ["msmrc"]
