site_name: undiffuse
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - Your data:
      - photographs.md
      - super-resolution.md
      - images.md
      - arrays.md
      - datasets.md
      - scientific-files.md
      - gaps.md
      - physical-values.md
      - downscaling.md
      - tables.md
      - table-filling.md
      - table-rules.md
      - table-privacy.md
      - table-errors.md
      - series.md
      - posteriors.md
      - noisy-data.md
      - inpainting.md
      - hub.md
      - your-own-network.md
  - Tasks:
      - training.md
      - sampling.md
      - solvers.md
      - likelihood.md
      - distillation.md
      - evaluation.md
      - scaling.md
      - gpus.md
  - Reference:
      - commands.md
      - api.md
      - reference/files.md
      - reference/tables.md
      - reference/series.md
      - reference/report.md
      - reference/undiffuse.md
      - reference/core.md
      - reference/learning.md
      - reference/sampling.md
      - reference/pipelines.md
      - reference/arrays.md
      - reference/extending.md
      - reference/students.md
      - format.md
      - benchmarks.md
  - The design:
      - theory.md
      - architecture.md
      - extending.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            members_order: source
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
