# Checks every change. On a tag vX.Y.Z, publishes a release, as docs/releasing.md describes.
# Compiling aws-sdk-ec2 needs 8 GiB of memory, so a private repository may need larger runners.
name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the oldest supported Rust
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --component clippy,rustfmt
          rustup default "$rust"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/vacate/target
            ~/.cargo/registry
          key: cargo-${{ hashFiles('Cargo.toml', 'Cargo.lock') }}
          restore-keys: cargo-
      - run: .ci/run
        env:
          CARGO_INCREMENTAL: "0"

  # Each architecture on a runner of its own kind, since emulation would take hours.
  build:
    if: github.ref_type == 'tag'
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: release/version.sh "$GITHUB_REF_NAME"
      - name: Install the oldest supported Rust
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal
          rustup default "$rust"
      - run: release/build.sh dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ runner.arch }}
          path: dist
          if-no-files-found: error

  publish:
    needs: [check, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Install crane and Helm
        run: |
          for tools in release helm; do
            integration/tools.sh "$tools"
            echo "${XDG_CACHE_HOME:-$HOME/.cache}/vacate/tools/$tools/bin" >> "$GITHUB_PATH"
          done
      # crane and Helm read this login.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      # Registries take only lower case.
      - name: Push the image and the chart
        run: release/publish.sh dist "ghcr.io/${GITHUB_REPOSITORY,,}" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - name: Create the GitHub release
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes --prerelease="$PRERELEASE"
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}
