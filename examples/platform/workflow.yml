# For .github/workflows/ of the repository that holds your charts.
name: Will it schedule?

on:
  pull_request:

permissions:
  contents: read
  security-events: write

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4

      - name: Install saihai
        env:
          # The archive that `cargo xtask dist` makes, wherever you keep it.
          ARCHIVE: ${{ vars.SAIHAI_ARCHIVE_URL }}
        run: |
          mkdir -p "$RUNNER_TEMP/saihai"
          curl --fail --silent --show-error --location "$ARCHIVE" | tar -xz --strip-components=1 -C "$RUNNER_TEMP/saihai"
          echo "$RUNNER_TEMP/saihai" >> "$GITHUB_PATH"

      - name: Render the chart
        run: helm template shop charts/shop --namespace shop --output-dir rendered

      # A nightly job refreshes the snapshot, so this one needs no access to the cluster.
      - name: Check the change
        run: |
          check() { saihai check --baseline clusters/production.json -f rendered -n shop "$@"; }
          check -o sarif > saihai.sarif || [ $? -eq 1 ]
          check -o markdown >> "$GITHUB_STEP_SUMMARY"

      - name: Report the findings to code scanning
        if: ${{ !cancelled() && hashFiles('saihai.sarif') != '' }}
        uses: github/codeql-action/upload-sarif@v3
        with:
          sarif_file: saihai.sarif
