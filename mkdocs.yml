site_name: Reverie
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/mkdocs_hook.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md]

# The hook names each page by its path from the repository's root.
nav:
  - Home: README.md
  - Getting started:
      - docs/own-environment.md
      - docs/own-logs.md
      - docs/control.md
      - docs/deploying.md
      - docs/terms.md
  - Research:
      - docs/method.md
      - docs/identification.md
      - docs/extending.md
      - docs/results.md
  - Training:
      - docs/environments.md
      - docs/text.md
      - docs/collecting.md
      - docs/formats.md
      - docs/runs.md
      - docs/scaling.md
  - Judging a run:
      - docs/report.md
      - docs/evaluation.md
      - docs/forecasts.md
  - Further methods:
      - docs/uncertainty.md
      - docs/tasks.md
      - docs/goals.md
      - docs/fewshot.md
      - docs/model-free.md
  - Reference:
      - docs/python.md
      - docs/commands.md
      - docs/settings.md
      - docs/reference.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the web. Pygments colours the code instead.
  navigation_depth: 2
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as in a repository browser.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false
            heading_level: 3
            line_length: 110
            members_order: source
            filters: ["!^_", "!^part$"]  # Episode.part is internal.
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
