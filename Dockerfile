# See docs/how-to/deployment.md.
ARG PYTHON_VERSION=3.14

FROM python:${PYTHON_VERSION}-slim-trixie AS build
# The package's extras, separated by commas, such as semantic,files.
ARG EXTRAS=""
WORKDIR /source
COPY . .
# hadolint ignore=DL3013
RUN python -m venv --without-pip /opt/sightline \
    && pip --python /opt/sightline/bin/python install --no-cache-dir ".${EXTRAS:+[${EXTRAS}]}"

FROM python:${PYTHON_VERSION}-slim-trixie
# Programs that the extras run, separated by spaces, such as "tesseract-ocr ffmpeg".
ARG DEBIAN_PACKAGES=""
# hadolint ignore=DL3008,SC2086
RUN if [ -n "${DEBIAN_PACKAGES}" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends ${DEBIAN_PACKAGES} \
        && rm -rf /var/lib/apt/lists/*; \
    fi
# A new named volume takes the owner and the mode of this directory.
RUN useradd --uid 10001 --user-group --no-log-init --home-dir /var/lib/sightline sightline \
    && install --directory --owner=sightline --group=sightline --mode=0700 /var/lib/sightline
COPY --from=build /opt/sightline /opt/sightline

ENV PATH=/opt/sightline/bin:$PATH
ENV HF_HOME=/var/lib/sightline/models
ENV SIGHTLINE_CONFIG=/etc/sightline/sightline.toml
ENV SIGHTLINE_ENGINE__PATH=/var/lib/sightline/index
ENV SIGHTLINE_HTTP__HOST=0.0.0.0
ENV SIGHTLINE_HTTP__PORT=8000

USER 10001
VOLUME /var/lib/sightline
EXPOSE 8000
# Unlike urllib, http.client ignores HTTP_PROXY.
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "-c", "\
import http.client, os, sys; \
connection = http.client.HTTPConnection('127.0.0.1', int(os.environ['SIGHTLINE_HTTP__PORT'])); \
connection.request('GET', '/readyz'); \
sys.exit(connection.getresponse().status != 200)"]
CMD ["sightline", "serve"]
