site_name: AxiomRL
site_dir: build/site
theme: readthedocs
exclude_docs: |
  make_settings.py
  __pycache__
validation: {omitted_files: warn, anchors: warn}
nav:
  - index.md
  - tutorial.md
  - switching.md
  - Training: [envs.md, simulators.md, algorithms.md, replay.md, demonstrations.md, limits.md, agents.md, tasks.md, networks.md, steering.md, features.md]
  - Running: [operations.md, experiments.md, sharing.md, python.md, speed.md, gpu.md, cluster.md]
  - Reference: [settings.md, presets.md, commands.md, variables.md, api.md, glossary.md]
  - Measurements: [benchmarks.md, scores.md]
  - Inside: [architecture.md, contributing.md]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
            filters: ["!^_"]
