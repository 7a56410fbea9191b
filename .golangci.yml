version: "2"
run:
  tests: true
  timeout: 8m
linters:
  default: standard
  enable: [bodyclose, depguard, errorlint, lll, misspell, nilerr, unconvert]
  settings:
    lll:
      line-length: 120
    # The layers of docs/contributing.md. Each may import its own, those below it, and other modules.
    depguard:
      rules:
        values:
          list-mode: lax
          files:
            - "${base-path}/row/**"
            - "${base-path}/metrics/**"
            - "${base-path}/tenants/**"
            - "${base-path}/layout/**"
            - "${base-path}/config/**"
            - "${base-path}/internal/base/**"
            - "${base-path}/internal/bigtable/eval/**"
            - "${base-path}/internal/bigtable/exclude/**"
            - "${base-path}/internal/bigtable/rename/**"
            - "!$test"
            - "!**/layouttest/**"
          deny: &project [{pkg: github.com/btmigrate/btmigrate/, desc: it lies in a higher layer}]
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable/eval
            - github.com/btmigrate/btmigrate/internal/bigtable/exclude
            - github.com/btmigrate/btmigrate/internal/bigtable/rename
        wire:
          list-mode: lax
          files:
            - "${base-path}/internal/bigtable/bt/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
        control:
          list-mode: lax
          files:
            - "${base-path}/internal/control/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
        protocol:
          list-mode: lax
          files:
            - "${base-path}/internal/protocol/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
            - github.com/btmigrate/btmigrate/internal/protocol
        job-engine:
          list-mode: lax
          files:
            - "${base-path}/internal/job/**"
            - "${base-path}/jobs/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
            - github.com/btmigrate/btmigrate/internal/protocol
            - github.com/btmigrate/btmigrate/internal/job
            - github.com/btmigrate/btmigrate/jobs
        data-paths:
          list-mode: lax
          files:
            - "${base-path}/dualwrite/**"
            - "${base-path}/backfill/**"
            - "${base-path}/verify/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
            - github.com/btmigrate/btmigrate/internal/protocol
            - github.com/btmigrate/btmigrate/internal/job
            - github.com/btmigrate/btmigrate/jobs
            - github.com/btmigrate/btmigrate/dualwrite
            - github.com/btmigrate/btmigrate/backfill
            - github.com/btmigrate/btmigrate/verify
        ladder:
          list-mode: lax
          files:
            - "${base-path}/cutover/**"
            - "${base-path}/finished/**"
            - "${base-path}/status/**"
            - "${base-path}/catalog/**"
            - "${base-path}/internal/setup/**"
            - "${base-path}/internal/overview/**"
            - "${base-path}/internal/schedule/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
            - github.com/btmigrate/btmigrate/internal/protocol
            - github.com/btmigrate/btmigrate/internal/job
            - github.com/btmigrate/btmigrate/jobs
            - github.com/btmigrate/btmigrate/dualwrite
            - github.com/btmigrate/btmigrate/backfill
            - github.com/btmigrate/btmigrate/verify
            - github.com/btmigrate/btmigrate/cutover
            - github.com/btmigrate/btmigrate/finished
            - github.com/btmigrate/btmigrate/status
            - github.com/btmigrate/btmigrate/catalog
            - github.com/btmigrate/btmigrate/internal/setup
            - github.com/btmigrate/btmigrate/internal/overview
            - github.com/btmigrate/btmigrate/internal/schedule
        automation:
          list-mode: lax
          files:
            - "${base-path}/rollout/**"
            - "${base-path}/selftest/**"
            - "${base-path}/internal/task/**"
            - "!$test"
          deny: *project
          allow:
            - github.com/btmigrate/btmigrate/row
            - github.com/btmigrate/btmigrate/metrics
            - github.com/btmigrate/btmigrate/tenants
            - github.com/btmigrate/btmigrate/layout
            - github.com/btmigrate/btmigrate/config
            - github.com/btmigrate/btmigrate/internal/base
            - github.com/btmigrate/btmigrate/internal/bigtable
            - github.com/btmigrate/btmigrate/internal/control
            - github.com/btmigrate/btmigrate/internal/protocol
            - github.com/btmigrate/btmigrate/internal/job
            - github.com/btmigrate/btmigrate/jobs
            - github.com/btmigrate/btmigrate/dualwrite
            - github.com/btmigrate/btmigrate/backfill
            - github.com/btmigrate/btmigrate/verify
            - github.com/btmigrate/btmigrate/cutover
            - github.com/btmigrate/btmigrate/finished
            - github.com/btmigrate/btmigrate/status
            - github.com/btmigrate/btmigrate/catalog
            - github.com/btmigrate/btmigrate/internal/setup
            - github.com/btmigrate/btmigrate/internal/overview
            - github.com/btmigrate/btmigrate/internal/schedule
            - github.com/btmigrate/btmigrate/rollout
            - github.com/btmigrate/btmigrate/selftest
            - github.com/btmigrate/btmigrate/internal/task
            - github.com/btmigrate/btmigrate/internal/testing/conformance
            - github.com/btmigrate/btmigrate/internal/testing/workload
        oracle:
          list-mode: lax
          files: ["${base-path}/emulator/**", "!$test"]
          deny: *project
  exclusions:
    presets: [std-error-handling]
    rules:
      # Applications still create their tables with these, so tests do too.
      - linters: [staticcheck]
        text: 'SA1019: .*(AdminClient|bigtable\.\w+Policy)'
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
