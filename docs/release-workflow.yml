name: Release

on:
  push:
    tags: ["v*"]

env:
  MATRIX: py{311,312},linux_{x86,arm64},versions_upload
  TFCI_ARTIFACT_BASE_URI: gs://BUCKET/project
  TFCI_ARTIFACT_FINAL_PYPI_ARGS: --repository pypi
  # Every file comes from a build job below, so one without a receipt is a stray.
  TFCI_RELEASE_REQUIRE_RECEIPTS: "1"

permissions:
  contents: read

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      matrix: ${{ steps.cells.outputs.matrix }}
    steps:
      - uses: actions/checkout@v5
      - id: cells
        uses: OWNER/tfci@COMMIT
        with:
          command: wheel
          matrix: ${{ env.MATRIX }}

  build:
    needs: plan
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    name: ${{ matrix.name }}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The last one becomes python3, which runs tfci.
          python-version: |
            ${{ matrix.python }}
            3.13
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.STAGING_IDENTITY_PROVIDER }}
      - uses: OWNER/tfci@COMMIT
        with:
          command: wheel
          envs: ${{ matrix.tfci }}
      - if: always()
        uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.name }}
          path: |
            build_output/index.html
            build_output/run.json
            build_output/script.log

  upload:
    needs: build
    runs-on: ubuntu-24.04
    # Register this environment, and no other, as the project's trusted publisher.
    environment: release
    concurrency: release
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v5
      - uses: google-github-actions/auth@v3
        with:
          workload_identity_provider: ${{ vars.RELEASE_IDENTITY_PROVIDER }}
      - uses: OWNER/tfci@COMMIT
        with:
          command: upload
          envs: versions_upload
          matrix: ${{ env.MATRIX }}
