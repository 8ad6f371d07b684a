ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY payload_processor payload_processor
COPY plugins plugins
RUN python -m venv --without-pip /opt/payload-processor
RUN python -m pip --python /opt/payload-processor/bin/python install --no-cache-dir --constraint constraints.txt '.[all]'
# For images of plugins to build against.
RUN cp constraints.txt /opt/payload-processor/constraints.txt

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/payload-processor /opt/payload-processor
ARG COMMIT=""
ENV PATH=/opt/payload-processor/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    PAYLOAD_PROCESSOR_HOST=0.0.0.0 \
    PAYLOAD_PROCESSOR_COMMIT=$COMMIT
USER 65532:65532
EXPOSE 9004 9005 9090
ENTRYPOINT ["payload-processor"]
