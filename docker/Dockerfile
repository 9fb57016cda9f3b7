# Build from the root of the checkout: docker build -f docker/Dockerfile -t gruve:0.1.0 .

FROM debian:12-slim AS build
SHELL ["/bin/bash", "-euo", "pipefail", "-c"]
WORKDIR /src
# Copied apart from the sources, so that an edit does not install the packages again.
COPY scripts/common.sh scripts/packages.txt scripts/
RUN source scripts/common.sh && need_packages build package
COPY . .
RUN docker/build.sh /out

FROM debian:12-slim
COPY --from=build /out/gruve.deb /usr/share/
RUN apt-get update \
    && apt-get install -y --no-install-recommends /usr/share/gruve.deb \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin gruve \
    && mkdir /models \
    && install -d -o 10001 /state
# Arguments to `docker run` win over these.
# 0.0.0.0 stands for the addresses of IPv6 too.
ENV GRUVE_MODELS=/models GRUVE_WEB_LISTEN=0.0.0.0:8000 GRUVE_LISTEN=0.0.0.0:8001 \
    GRUVE_HTTP_LISTEN=0.0.0.0:8002
# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8000 8001 8002
# Over HTTP, which needs no certificate or token. Bash saves the image a client.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/${GRUVE_HTTP_LISTEN##*:} && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && head -n 1 <&3 | grep -q ' 200 '"]
ENTRYPOINT ["gruve-server"]
