# Builds for the platform that it runs on, amd64 or arm64. Compiling aws-sdk-ec2 needs 8 GiB of memory.
# A release builds the same image without Docker, in release/build.sh and release/publish.sh.

FROM docker.io/library/rust:1.95-bookworm AS toolchain
WORKDIR /src

# The workspace without its code. It changes only with the manifests, so the dependencies stay cached until then.
FROM toolchain AS skeleton
COPY . .
RUN find . -type f ! -name 'Cargo.*' ! -path './.cargo/*' ! -path '*/src/lib.rs' ! -path '*/src/main.rs' -delete \
    && find . -type d -empty -delete \
    && find . -name lib.rs | while read -r file; do echo '//! Empty.' > "$file"; done \
    && find . -name main.rs | while read -r file; do printf '//! Empty.\nfn main() {}\n' > "$file"; done

FROM toolchain AS builder
COPY --from=skeleton /src .
RUN cargo build --release --locked --package vacate
COPY . .
# The copied sources can be older than the skeleton's build, which cargo would then take to be fresh.
# `cargo rustc` links statically without recompiling the dependencies, as RUSTFLAGS would.
RUN find crates -name '*.rs' -exec touch {} + \
    && cargo rustc --release --locked --package vacate --bin vacate -- -C target-feature=+crt-static \
    && mv target/release/vacate /vacate

FROM scratch
LABEL org.opencontainers.image.title="vacate" \
      org.opencontainers.image.description="Gets pods off Kubernetes nodes before their EC2 instances go away" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=builder /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=builder /vacate /vacate
# A number, so that the kubelet can verify runAsNonRoot.
USER 1000:1000
ENTRYPOINT ["/vacate"]
