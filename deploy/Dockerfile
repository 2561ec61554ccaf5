# From the repository's root: docker build -f deploy/Dockerfile -t tracepolicy:0.2.0 .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY tracepolicy tracepolicy
COPY exporters exporters
COPY rules rules
RUN python -m venv /opt/tracepolicy \
    && /opt/tracepolicy/bin/pip install --no-cache-dir --constraint constraints.txt ".[s3]"

FROM python:3.13-slim
COPY --from=build /opt/tracepolicy /opt/tracepolicy
RUN useradd --uid 10001 --user-group --no-create-home tracepolicy && install -d -o 10001 -g 10001 /data
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /data
ENV PATH=/opt/tracepolicy/bin:$PATH TRACEPOLICY_DATA=/data/store
VOLUME /data
EXPOSE 4317 4318 9464
ENTRYPOINT ["tracepolicy"]
CMD ["serve"]
