name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        run: .github/scripts/names "$GITHUB_REF_NAME" "$GITHUB_REPOSITORY" >>"$GITHUB_OUTPUT"

  ci:
    needs: names
    uses: ./.github/workflows/ci.yaml

  image:
    needs: [names, ci]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push one architecture
        env:
          VERSION: ${{ needs.names.outputs.version }}
          TAG: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
        run: |
          docker build --build-arg VERSION --build-arg "REVISION=$GITHUB_SHA" --tag "$TAG" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker run --rm "$TAG" --version
          docker save "$TAG" | .github/scripts/check-image-size
          docker push "$TAG"

  command:
    needs: [names, ci]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {runner: macos-15, target: x86_64-apple-darwin, flags: ""}
          - {runner: macos-15, target: aarch64-apple-darwin, flags: ""}
    runs-on: ${{ matrix.runner }}
    env:
      RUSTFLAGS: ${{ matrix.flags }}
      TARGET: ${{ matrix.target }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - run: |
          rustup toolchain install 1.95 --profile minimal --target "$TARGET"
          cargo +1.95 build --locked --release --package podhold --target "$TARGET"
          .github/scripts/package-command "target/$TARGET/release/podhold" "$VERSION" "$TARGET" dist
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist

  publish:
    needs: [names, image, command]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # For signing with this workflow's identity, so that there is no key to keep.
      id-token: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: sigstore/cosign-installer@v3
      - uses: azure/setup-helm@v4
      - name: Join the two images, and sign them
        run: |
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
          digest=$(docker buildx imagetools inspect "$IMAGE:$VERSION" --format '{{json .Manifest}}' | jq -r .digest)
          cosign sign --yes --recursive "$IMAGE@$digest"
      - name: Push the chart
        run: |
          .github/scripts/package-chart "$IMAGE" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME" dist
          helm push "dist/podhold-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum -- *.tgz *.tar.gz >SHA256SUMS
          prerelease=false
          [[ $VERSION != *-* ]] || prerelease=true
          gh release create "$GITHUB_REF_NAME" --prerelease="$prerelease" --verify-tag --generate-notes -- *
