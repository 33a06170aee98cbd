# docker build --tag ps-trainer .                    for CPUs
# docker build --tag ps-trainer:gpu --target gpu .   for NVIDIA GPUs. CUDA comes as wheels, and the driver from the host
FROM python:3.12-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1
WORKDIR /source
COPY pyproject.toml setup.cfg README.md LICENSE ./
COPY cluster_configs cluster_configs
COPY ps_trainer ps_trainer
RUN pip install ".[gcs,s3,lm,onnx,parquet]"
RUN useradd --uid 1000 --create-home trainer && install --directory --owner trainer /workspace
# With no shell in between, ps-trainer gets the stop signal itself and saves a last checkpoint.
ENTRYPOINT ["ps-trainer"]
CMD ["--help"]

FROM base AS gpu
RUN pip install ".[gpu]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE and Vertex AI mount the driver here, and leave finding it to the image.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib PATH=$PATH:/usr/local/nvidia/bin
USER 1000
WORKDIR /workspace

FROM base AS cpu
USER 1000
WORKDIR /workspace
