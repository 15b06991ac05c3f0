FROM python:3.12-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY tiderec /source/tiderec
RUN python -m venv /opt/tiderec && /opt/tiderec/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/tiderec /opt/tiderec
COPY examples /opt/examples
RUN useradd --uid 10001 --no-create-home tiderec && install -d -o tiderec /data
USER 10001
# Kernels are compiled on the first run, for this machine's processor, and kept beside the state.
ENV PATH=/opt/tiderec/bin:$PATH TIDEREC_STATE=/data/state XDG_CACHE_HOME=/data/cache
VOLUME /data
WORKDIR /data
ENTRYPOINT ["tiderec"]
CMD ["--help"]
