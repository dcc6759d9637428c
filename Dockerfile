# A server for clients' audio. See "In a container" in docs/serving.md.
FROM python:3.13-slim

ARG EXTRAS=""
RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source${EXTRAS:+[$EXTRAS]}" && useradd --create-home --uid 1000 sagittal
USER 1000

ENV SAGITTAL_SERVE_LISTEN="tcp://0.0.0.0:7000 ws://0.0.0.0:7001 http://0.0.0.0:9000"
# `docker stop` kills after 10 s. Sending the last frames and closing the connections may take 4 s after the drain.
ENV SAGITTAL_SERVE_DRAIN="5"
EXPOSE 7000 7001 9000

HEALTHCHECK CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9000/health')"]
ENTRYPOINT ["sagittal", "serve"]
