FROM python:3.14-slim

WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY core core
COPY streams streams
COPY app app
RUN pip install --no-cache-dir . \
    && useradd --create-home topclass \
    && install --directory --owner topclass /data

USER topclass
WORKDIR /data
# Compiled code goes on the volume: it is made for the processor that runs it, at the first start only.
ENV NUMBA_CACHE_DIR=/data/compiled
# So do the weights of a describer, which its first use downloads.
ENV HF_HOME=/data/huggingface
ENTRYPOINT ["topclass"]
CMD ["--help"]
