# Builds for the builder's own architecture, amd64 or arm64. For both:
#   docker buildx build --platform linux/amd64,linux/arm64 --tag REPOSITORY:TAG --push .
# BUILDER is any image that has Rust.
ARG BUILDER=rust:1.95-bookworm
FROM ${BUILDER} AS build
# The tests use the profile "quick".
ARG PROFILE=release
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY .cargo .cargo
COPY agent agent
COPY tests tests
# Naming the target keeps static linking away from build scripts and macros, which cannot have it.
# Packed relocations save the agent half a megabyte of memory.
RUN target="$(rustc --print host-tuple)" \
    && RUSTFLAGS="-C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs" \
        cargo build --locked --profile "$PROFILE" --package podhold --target "$target" \
    && cp "target/$target/$PROFILE/podhold" /podhold

FROM scratch
ARG VERSION=0.1.0
ARG REVISION=unknown
LABEL org.opencontainers.image.title="podhold" \
      org.opencontainers.image.description="Holds the deletion of Kubernetes pods until their logs and results are read" \
      org.opencontainers.image.version="${VERSION}" \
      org.opencontainers.image.revision="${REVISION}"
COPY --from=build /podhold /podhold
USER 65532:65532
ENTRYPOINT ["/podhold"]
