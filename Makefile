.PHONY: build release manifests demo test lint model mutants soak bench load

# With this set, Google's client dials that address even when a test gives it a connection.
unexport BIGTABLE_EMULATOR_HOST

build:
	go build -o bin/migratectl ./cmd/migratectl

# Static, stripped programs in dist/OS-ARCH.
VERSION ?= $(shell git describe --tags --always --dirty)
PLATFORMS ?= linux-amd64 linux-arm64 darwin-arm64
release:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${platform%-*} GOARCH=$${platform#*-} go build -trimpath -o dist/$$platform/ \
			-ldflags '-s -w -X github.com/btmigrate/btmigrate/cli/internal/process.release=$(VERSION)' ./cmd/...; \
	done
	cd dist && sha256sum */* >SHA256SUMS

# Downloads the schemas of Kubernetes and Argo.
manifests:
	go run ./scripts/manifests examples/kubernetes/*.yaml examples/argo/*.yaml

demo: build
	bin/migratectl demo

# CI passes TESTFLAGS=-race, which needs a C compiler.
PACKAGES ?= ./...
test:
	go test $(TESTFLAGS) $(PACKAGES)

lint:
	test -z "$$(gofmt -l . | tee -a /dev/stderr)"
	golangci-lint run ./...
	go vet ./...
	cd bench && golangci-lint run ./... && go vet ./...

# Needs spin and a C compiler.
model:
	model/check.sh

mutants:
	go run ./scripts/mutants

# Each process takes 500 seeds, as it holds on to about a megabyte for each.
BATCHES ?= 20
soak:
	go test -c -o bin/sim.test ./internal/testing/sim
	seq $(BATCHES) | xargs -P "$$(getconf _NPROCESSORS_ONLN)" -I N \
		sh -c 'bin/sim.test -test.run Seeds -test.timeout 0 -seeds $$((N * 500 - 499))-$$((N * 500))'

# The figures on virtual time, at full size.
load:
	go test ./internal/testing/load -count 1 -timeout 0 -v -full

bench: load
	cd bench && go test ./... && go run .
