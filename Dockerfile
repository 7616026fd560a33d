FROM python:3.15-slim

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY models /source/models
COPY streams /source/streams
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[serve,registry]" \
    && useradd --create-home --uid 10001 renown

USER 10001
WORKDIR /home/renown
ENV NUMBA_CACHE_DIR=/home/renown/.cache/numba
# Compiles the kernels, so that a container on the same kind of processor starts at once.
RUN renown demo >/dev/null

ENTRYPOINT ["renown"]
CMD ["run"]
