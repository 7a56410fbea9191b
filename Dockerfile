# Two small images that run as a user other than root:
#
#   docker build --build-arg VERSION=v1.0.0 --target proxy      --tag btmigrate-proxy .
#   docker build --build-arg VERSION=v1.0.0 --target migratectl --tag migratectl .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=dev
ARG TARGETOS
ARG TARGETARCH
RUN make release VERSION="$VERSION" PLATFORMS="$TARGETOS-$TARGETARCH" && mv "dist/$TARGETOS-$TARGETARCH" /out

FROM gcr.io/distroless/static-debian12:nonroot AS migratectl
COPY --from=build /out/migratectl /usr/local/bin/
# By number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["migratectl"]

FROM gcr.io/distroless/static-debian12:nonroot AS proxy
COPY --from=build /out/btmigrate-proxy /usr/local/bin/
USER 65532:65532
ENTRYPOINT ["btmigrate-proxy"]
