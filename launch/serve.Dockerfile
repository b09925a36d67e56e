# An image that runs `msmrc serve`. Its build context is the root of the checkout.
FROM python:3.12-slim

# Extras of setup.py. For a GPU add cuda (CUDA 13) or cuda12: their wheels bring CUDA's libraries.
ARG EXTRAS=serve

ENV PYTHONUNBUFFERED=1 MSMRC_CACHE_DIR=/cache HF_HOME=/cache/huggingface \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64
WORKDIR /app

COPY setup.py pyproject.toml README.md LICENSE ./
COPY configs configs
COPY msmrc_jax msmrc_jax
RUN pip install --no-cache-dir ".[$EXTRAS]" \
    && useradd --uid 1000 --create-home reader \
    && install --directory --owner reader /cache
USER 1000
WORKDIR /home/reader

EXPOSE 8000
HEALTHCHECK --start-period=5m \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["msmrc", "serve", "--host", "0.0.0.0"]
CMD ["/model"]
