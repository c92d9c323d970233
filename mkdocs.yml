site_name: emulant
theme:
  name: material
  font: false
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true }
extra_javascript:
  - https://cdnjs.cloudflare.com/ajax/libs/mathjax/3.2.2/es5/tex-chtml.min.js
nav:
  - index.md
  - tutorial.md
  - Gallery:
      - gallery/climate.md
      - gallery/physics.md
      - gallery/engineering.md
      - gallery/epidemic.md
      - gallery/tipping.md
  - coming-from.md
  - How to:
      - how-to/design.md
      - how-to/simulate.md
      - how-to/read-data.md
      - how-to/emulate.md
      - how-to/noise.md
      - how-to/separable.md
      - how-to/sensitivity.md
      - how-to/operators.md
      - how-to/calibrate.md
      - how-to/errors.md
      - how-to/priors.md
      - how-to/compare.md
      - how-to/project.md
      - how-to/history-matching.md
      - how-to/next-runs.md
      - how-to/plots.md
      - how-to/kriging.md
      - how-to/sampling.md
  - Methods:
      - methods/index.md
      - methods/notation.md
      - methods/emulator.md
      - methods/gaussian-processes.md
      - methods/separable.md
      - methods/kriging.md
      - methods/operators.md
      - methods/calibration.md
      - methods/solvers.md
      - methods/checks.md
      - methods/alternatives.md
      - methods/projection.md
      - methods/monte-carlo.md
      - methods/sensitivity.md
      - methods/experiments.md
      - methods/zonal-model.md
  - studies.md
  - benchmarks.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/study-file.md
      - reference/files.md
      - reference/limits.md
      - reference/data-sets.md
  - developing.md
