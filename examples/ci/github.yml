name: meshproof
on:
  pull_request:
    paths: [torch-image.txt] # holds the base image under test
  workflow_dispatch:
permissions:
  contents: read
jobs:
  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      MESHPROOF_IMAGE: registry.example.com/meshproof:${{ github.sha }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$INSTALL_FROM"
        env: {INSTALL_FROM: "${{ vars.INSTALL_FROM }}"}
      - uses: docker/login-action@v3
        with:
          registry: registry.example.com
          username: ${{ secrets.REGISTRY_USER }}
          password: ${{ secrets.REGISTRY_PASSWORD }}
      - run: meshproof build --base "$(cat torch-image.txt)" --tag "$MESHPROOF_IMAGE" --push
      - name: Run on the cluster
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
        run: |
          (umask 077 && printf '%s\n' "$KUBECONFIG_TEXT" > "$KUBECONFIG")
          exec meshproof run --config meshproof.yaml --baseline baseline.json
      - if: always() && hashFiles('results/summary.md') != ''
        run: cat results/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: meshproof, path: results/}
