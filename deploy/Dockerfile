# From the repository's root: docker build -f deploy/Dockerfile -t corral .
# deploy/release replaces the stage named build with a directory that has its two files.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/corral-cache/corral/internal/version.version=$VERSION" -o /corral ./cmd/corral

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /corral /usr/local/bin/corral
USER 65532:65532
# Off loopback, the server needs CORRAL_VALKEY or CORRAL_EMBEDDED, and a way to authenticate.
ENV PATH=/usr/local/bin CORRAL_LISTEN=:7420 CORRAL_ADMIN_LISTEN=:7421
EXPOSE 7420 7421
ENTRYPOINT ["corral"]
CMD ["serve"]
