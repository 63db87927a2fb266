# Serves the committed report, which tests/test_published.py holds to the committed records.
# Once, in the repository's settings: Pages → Source → GitHub Actions.
name: Pages

on:
  push:
    branches: [main]
    paths: [reports/published/**, .github/workflows/pages.yml]
  workflow_dispatch:

permissions: {}

concurrency: pages

jobs:
  publish:
    # A fork publishes only when asked to.
    if: github.event_name == 'workflow_dispatch' || !github.event.repository.fork
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      contents: read
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
          sparse-checkout: reports/published
      - uses: actions/upload-pages-artifact@v5
        with:
          path: reports/published
      - id: deploy
        uses: actions/deploy-pages@v5
