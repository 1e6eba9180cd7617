site_name: undiffuse
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - The library:
      - tutorial.md
      - your-own-network.md
      - theory.md
  - Images and arrays:
      - photographs.md
      - captions.md
      - super-resolution.md
      - images.md
      - arrays.md
      - datasets.md
      - scientific-files.md
      - gaps.md
      - physical-values.md
      - noisy-data.md
      - inpainting.md
      - restoring.md
      - downscaling.md
      - posteriors.md
  - Tables and series:
      - tables.md
      - table-filling.md
      - table-rules.md
      - table-privacy.md
      - table-errors.md
      - series.md
  - Any model:
      - training.md
      - sampling.md
      - solvers.md
      - likelihood.md
      - distillation.md
      - evaluation.md
      - hub.md
      - lora.md
      - scaling.md
      - gpus.md
  - Reference:
      - commands.md
      - api.md
      - reference/files.md
      - reference/arrays.md
      - reference/tables.md
      - reference/series.md
      - reference/students.md
      - reference/report.md
      - reference/pipelines.md
      - format.md
      - benchmarks.md
  - API:
      - reference/undiffuse.md
      - reference/core.md
      - reference/learning.md
      - reference/sampling.md
      - reference/extending.md
  - The code:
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
