# In the top folder of the sources: docker build -f examples/Dockerfile -t again-proxy .
FROM debian:12 AS build
COPY . /src
RUN cd /src && scripts/need-packages build && make package BUILD=/out

FROM debian:12-slim
COPY --from=build /out/again_*.deb /tmp/
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates /tmp/again_*.deb \
    && rm -rf /var/lib/apt/lists/* /tmp/again_*.deb && install -d -o 65534 -g 65534 /data

# This is nobody. Kubernetes can tell that a user is not root only by its number.
USER 65534:65534
ENV AGAIN_PROXY_LISTEN=0.0.0.0:8080 AGAIN_PROXY_ADMIN=0.0.0.0:8081 AGAIN_PROXY_ACCESS_LOG=-
EXPOSE 8080
ENTRYPOINT ["again-proxy"]
