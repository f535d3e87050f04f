# From the repository's root: docker build -f deploy/Dockerfile -t IMAGE .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY kfp_users kfp_users
COPY scenarios scenarios
RUN python -m pip wheel --no-cache-dir --no-deps --wheel-dir /dist . \
    && python -m venv --without-pip /opt/kfp-load \
    && python -m pip --python /opt/kfp-load/bin/python install --no-cache-dir --constraint constraints.txt /dist/*.whl
# The report embeds Plotly's JavaScript and never imports its Python, which is a quarter of the installation.
RUN cd /opt/kfp-load/lib/*/site-packages/plotly && rm -rf graph_objs validators labextension

FROM ${BASE}
COPY --from=build /opt/kfp-load /opt/kfp-load
ENV PATH=/opt/kfp-load/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# A number, because Kubernetes can't tell that a name isn't root.
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["kfp-load"]
CMD ["--help"]
