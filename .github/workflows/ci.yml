# Checks every change. On a tag vX.Y.Z, publishes the image and the chart to this repository's GitHub Packages.
# Compiling aws-sdk-ec2 needs 9 GiB of memory, so a private repository may need larger runners.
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

  release:
    name: Name the release
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      repository: ${{ steps.names.outputs.repository }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - id: names
        run: |
          version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the version in Cargo.toml is $version."
            exit 1
          fi
          {
            echo "version=$version"
            # Registries take only lower case.
            echo "repository=ghcr.io/${GITHUB_REPOSITORY,,}"
          } >> "$GITHUB_OUTPUT"

  # Each architecture on a runner of its own kind, since emulation would take hours.
  image:
    needs: [check, release]
    strategy:
      matrix:
        include:
          - { arch: amd64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    env:
      IMAGE: ${{ needs.release.outputs.repository }}:${{ needs.release.outputs.version }}-${{ matrix.arch }}
      # In the registry, since a tag's run cannot read the Actions cache of another tag.
      CACHE: ${{ needs.release.outputs.repository }}:cache-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build, try and push the image
        run: |
          docker buildx build --load --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --cache-from "type=registry,ref=$CACHE" --cache-to "type=registry,ref=$CACHE,mode=max" .
          docker run --rm --read-only "$IMAGE" --version
          docker push "$IMAGE"

  publish:
    needs: [release, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    env:
      REPOSITORY: ${{ needs.release.outputs.repository }}
      VERSION: ${{ needs.release.outputs.version }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Helm reads this login too.
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Join the architectures under one tag
        run: |
          image=$REPOSITORY:$VERSION
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push a chart that names the image
        run: |
          yq --inplace '.image.repository = strenv(REPOSITORY)' deploy/helm/vacate/values.yaml
          helm package deploy/helm/vacate --version "$VERSION" --app-version "$VERSION"
          helm push "vacate-$VERSION.tgz" "oci://$REPOSITORY/charts"
