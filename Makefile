.PHONY: build demo test lint model mutants soak bench

build:
	go build -o bin/migratectl ./cmd/migratectl

demo: build
	bin/migratectl demo

# CI passes TESTFLAGS=-race, which needs a C compiler.
test:
	go test $(TESTFLAGS) ./...

lint:
	test -z "$$(gofmt -l . | tee /dev/stderr)"
	golangci-lint run ./...
	go vet ./...
	cd bench && golangci-lint run ./... && go vet ./...

# Needs spin and a C compiler.
model:
	model/check.sh

mutants:
	go run ./scripts/mutants

SEEDS ?= 1-10000
soak:
	go test ./internal/testing/sim -run Seeds -seeds $(SEEDS) -timeout 0

bench:
	cd bench && go run .
