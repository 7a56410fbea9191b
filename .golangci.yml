version: "2"
run:
  tests: true
  timeout: 8m
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Applications still create their tables with these, so tests do too.
      - linters: [staticcheck]
        text: 'SA1019: .*(AdminClient|bigtable\.\w+Policy)'
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
