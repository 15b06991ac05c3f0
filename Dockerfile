FROM python:3.12-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY tiderec /source/tiderec
RUN python -m venv /opt/tiderec && /opt/tiderec/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/tiderec /opt/tiderec
COPY examples /opt/examples
RUN useradd --uid 10001 --no-create-home tiderec && install -d -o tiderec /data /var/cache/tiderec
# Kernels are compiled here, for any processor that has AVX2 and FMA. On ARM, build with --build-arg CPU=generic.
ARG CPU=x86-64-v3
ENV PATH=/opt/tiderec/bin:$PATH NUMBA_CPU_NAME=$CPU NUMBA_CPU_FEATURES="" NUMBA_CACHE_DIR=/var/cache/tiderec
USER 10001
RUN tiderec compile
ENV TIDEREC_STATE=/data/state
VOLUME /data
WORKDIR /data
ENTRYPOINT ["tiderec"]
CMD ["--help"]
