site_name: certify
strict: true
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            extensions: [.ci/signatures.py]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - Guides:
      - guides/noisy-table.md
      - guides/fraud-model.md
      - guides/robust-model.md
      - guides/text-set.md
      - guides/suspect-training-set.md
      - guides/pytorch-model.md
  - Concepts:
      - guarantees.md
      - threats.md
      - text-and-images.md
      - glossary.md
  - Labels:
      - risk-floor.md
      - tradeoff.md
      - repair.md
      - label-noise.md
  - Models:
      - model-risk.md
      - robust-trees.md
      - networks.md
      - pgd.md
  - Backdoors:
      - triggers.md
      - backdoors.md
      - poison-tolerance.md
  - Reference:
      - command.md
      - api.md
      - input-files.md
      - output-files.md
      - report.md
      - certificates.md
      - limits.md
  - Speed and size:
      - performance.md
      - large-data.md
      - gpu.md
  - The papers:
      - papers.md
  - Measurements:
      - measurements/risk-floor.md
      - measurements/models.md
      - measurements/robust-trees.md
      - measurements/networks.md
      - measurements/label-noise.md
      - measurements/backdoors.md
      - measurements/poison-tolerance.md
      - measurements/repair.md
      - measurements/files.md
      - measurements/experiments.md
      - measurements/overclaiming.md
  - Contributing:
      - architecture.md
      - development.md
