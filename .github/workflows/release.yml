# Publishes a release when a tag such as v1.2.3 is pushed. docs/development.md lists the settings that it reads.
name: Release

on:
  push:
    tags: ['v[0-9]+.[0-9]+.[0-9]+*']

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      VERSION: ${{ github.ref_name }}
      PRERELEASE: ${{ contains(github.ref_name, '-') }}
      HAS_NPM_TOKEN: ${{ secrets.NPM_TOKEN != '' }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
          check-latest: true
          cache: false
      - run: make release VERSION="$VERSION"

      - name: Attach the files to a release of the repository
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$VERSION" "dist/$VERSION"/* --verify-tag --generate-notes --prerelease="$PRERELEASE"

      - name: Push one image for both processors
        if: vars.IMAGE != ''
        env:
          IMAGE: ${{ vars.IMAGE }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          buildah login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}" <<<"$REGISTRY_TOKEN"
          buildah manifest create release
          for archive in "dist/$VERSION"/corral-image-*.tar; do
            buildah manifest add release "containers-storage:$(buildah pull --quiet "docker-archive:$archive")"
          done
          buildah manifest push --all release "docker://$IMAGE:${VERSION#v}"
          [[ $PRERELEASE == true ]] || buildah manifest push --all release "docker://$IMAGE:latest"

      - name: Publish the npm package
        if: env.HAS_NPM_TOKEN == 'true'
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
          CHANNEL: ${{ contains(github.ref_name, '-') && 'next' || 'latest' }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          npm publish "./dist/$VERSION"/*.tgz --access public --tag "$CHANNEL"
