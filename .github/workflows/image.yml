# A tag such as v0.1.0 publishes ghcr.io/OWNER/REPOSITORY:0.1.0, on the default base.
name: image
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
  packages: write
jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install .
      - name: Check that the tag is the package's version
        run: test "$(meshproof --version)" = "meshproof ${GITHUB_REF_NAME#v}"
      - name: Make room for the CUDA base image
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build, and run the smoke profile in it on CPU ranks
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          echo "IMAGE=$image" >> "$GITHUB_ENV"
          meshproof build --tag "$image"
          meshproof run --on docker --image "$image" --device cpu --profile smoke
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - run: docker push "$IMAGE"
