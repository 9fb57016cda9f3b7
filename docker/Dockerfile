# Build from the root of the checkout: docker build -f docker/Dockerfile -t gruve:0.1.0 .

ARG BASE=debian:12-slim
FROM $BASE AS build
WORKDIR /src
# Copied apart from the sources, so that an edit does not install the packages again.
COPY scripts/common.sh scripts/packages.txt scripts/
RUN bash -euc 'source scripts/common.sh && need_packages build image'
COPY . .
RUN docker/build.sh /out

# Only the programs, Bash for the health check, and the libraries that they load.
FROM scratch
COPY --from=build /out /
# Arguments to `docker run` win over these.
# 0.0.0.0 stands for the addresses of IPv6 too.
ENV GRUVE_MODELS=/models GRUVE_WEB_LISTEN=0.0.0.0:8000 GRUVE_LISTEN=0.0.0.0:8001 \
    GRUVE_HTTP_LISTEN=0.0.0.0:8002 PATH=/usr/bin
# A number, so that Kubernetes can tell that it is not root.
USER 10001
EXPOSE 8000 8001 8002
# Over HTTP, which needs no certificate or token.
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["bash", "-c", \
    "exec 3<>/dev/tcp/127.0.0.1/${GRUVE_HTTP_LISTEN##*:} && printf 'GET /readyz HTTP/1.0\\r\\n\\r\\n' >&3 && read -r -u 3 _ status _ && ((status == 200))"]
ENTRYPOINT ["gruve-server"]
