version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, gochecknoinits, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    misspell:
      ignore-rules: [cancelled, labelled, journalled, mosquitto]
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
    # The rooms of ARCHITECTURE.md. A floor imports only those below it.
    depguard:
      rules:
        words:
          list-mode: strict
          files: ["${base-path}/fleet/*.go", "!$test"]
          allow: [$gostd]
        ground-and-client:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "${base-path}/fleet/client/**"
            - "!${base-path}/internal/data/**"
            - "!${base-path}/internal/testkit/**"
            - "!$test"
          deny:
            - {pkg: github.com/edgectl/edgectl/data, desc: the data engine stands above this}
            - {pkg: github.com/edgectl/edgectl/internal/data, desc: the data engine stands above this}
            - {pkg: github.com/edgectl/edgectl/fleet/job, desc: the data engine stands above this}
        ground-and-data:
          files: ["${base-path}/internal/**", "${base-path}/data/**", "${base-path}/fleet/job/**", "!${base-path}/internal/testkit/**", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/fleet/client, desc: the client stands above this}
        shared:
          files: ["${base-path}/internal/**", "${base-path}/data/**", "${base-path}/fleet/**", "!${base-path}/internal/testkit/**", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/relay, desc: shared code belongs to neither end}
            - {pkg: github.com/edgectl/edgectl/botkit, desc: shared code belongs to neither end}
        relay:
          files: ["${base-path}/relay/**", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/botkit, desc: the relay never imports the bot}
        bot:
          files: ["${base-path}/botkit/**", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/relay, desc: the bot never imports the relay}
            - {pkg: github.com/edgectl/edgectl/data/connector/, desc: cmd hands a bot its connectors}
            - {pkg: github.com/edgectl/edgectl/fleet/job/drivers, desc: cmd hands a bot its drivers}
            - {pkg: database/sql, desc: cmd hands a bot its connectors}
        shell:
          list-mode: lax
          files: ["${base-path}/botkit/internal/shell/**", "!$test"]
          allow: [github.com/edgectl/edgectl/botkit/policy]
          deny:
            - {pkg: github.com/edgectl/edgectl/botkit, desc: the shell does not import the bot's runtime}
        screens:
          files: ["${base-path}/cmd/internal/tui/**", "${base-path}/cmd/internal/web/**", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/relay, desc: the TUI and the dashboard use the public client}
            - {pkg: github.com/edgectl/edgectl/botkit, desc: the TUI and the dashboard use the public client}
        testkit:
          files: ["$all", "!${base-path}/internal/testkit/**", "!${base-path}/bench/**", "!**/registrytest/*", "!$test"]
          deny:
            - {pkg: github.com/edgectl/edgectl/internal/testkit, desc: only tests and benchmarks use the test kit}
        nats:
          files: ["$all", "!${base-path}/relay/internal/store/**", "!${base-path}/bench/**"]
          deny:
            - {pkg: github.com/nats-io, desc: only relay/internal/store imports NATS}
  exclusions:
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
