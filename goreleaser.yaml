# Builds a release into dist/. To try it without a tag: goreleaser release --snapshot --clean
version: 2
project_name: edgectl

before:
  hooks: [.ci/licences]

builds:
  - main: ./cmd/edgectl
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets:
      - linux_amd64_v1
      - linux_arm64_v8.0
      - linux_arm_7
      - darwin_amd64_v1
      - darwin_arm64_v8.0
      - windows_amd64_v1
      - windows_arm64_v8.0

archives:
  - formats: [tar.gz]
    format_overrides:
      - {goos: windows, formats: [zip]}
    files: [LICENSE, THIRD_PARTY_LICENSES, README.md, ARCHITECTURE.md, CHANGELOG.md, docs/*, completions/edgectl.*, completions/_edgectl]

# A package starts no service: whether a machine is a bot, a relay or neither is its owner's choice.
nfpms:
  - formats: [deb, rpm]
    file_name_template: "{{ .ConventionalFileName }}"
    description: Manage a fleet of machines that can only dial out
    homepage: https://github.com/edgectl/edgectl
    maintainer: The edgectl project
    license: Apache-2.0
    section: admin
    mtime: "{{ .CommitDate }}"
    contents:
      - {src: completions/edgectl.bash, dst: /usr/share/bash-completion/completions/edgectl}
      - {src: completions/edgectl.fish, dst: /usr/share/fish/vendor_completions.d/edgectl.fish}
      - {src: completions/_edgectl, dst: /usr/share/zsh/vendor-completions/_edgectl, packager: deb}
      - {src: completions/_edgectl, dst: /usr/share/zsh/site-functions/_edgectl, packager: rpm}
      - {src: LICENSE, dst: /usr/share/doc/edgectl/copyright, packager: deb}
      - {src: LICENSE, dst: /usr/share/licenses/edgectl/LICENSE, type: license, packager: rpm}
      - {src: THIRD_PARTY_LICENSES, dst: /usr/share/doc/edgectl/THIRD_PARTY_LICENSES}
      - {src: CHANGELOG.md, dst: /usr/share/doc/edgectl/CHANGELOG.md}
      - {src: docs/*, dst: /usr/share/doc/edgectl/}

checksum:
  name_template: checksums.txt

# Named here, so that a clone with any remote, or none, can build.
release:
  github: {owner: edgectl, name: edgectl}
