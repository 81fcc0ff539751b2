# For each pull request: run what is out of date, and show what changed against its base in the job's summary.
# `dvc pull` needs the credentials of your DVC remote. Add them as secrets, under the last step's `env`.
name: study
on: pull_request
permissions: {contents: read}
jobs:
  study:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v5
        with: {python-version: "PYTHON"}
      - run: |
          pip install -c requirements.txt --no-deps torch --index-url https://download.pytorch.org/whl/cpu
          pip install --no-deps -r requirements.txt
      - env: {BASE: "${{ github.event.pull_request.base.sha }}"}
        run: |
          dvc pull
          dvc repro
          dvc params diff --md "$BASE" >> "$GITHUB_STEP_SUMMARY"
          dvc metrics diff --md "$BASE" >> "$GITHUB_STEP_SUMMARY"
