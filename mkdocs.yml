site_name: voxelops
site_description: The native ops of LiDAR and 3D perception for PyTorch
site_dir: build/site
strict: true
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks:
  - docs/hooks.py
exclude_docs: |
  hooks.py
  __pycache__/
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            allow_inspection: false
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: false
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
nav:
  - Overview: index.md
  - install.md
  - Tutorial: tutorial.md
  - troubleshooting.md
  - changelog.md
  - Using it:
      - voxels.md
      - convolution.md
      - networks.md
      - layers.md
      - files.md
      - capacity.md
      - inference.md
      - tables.md
      - boxes.md
      - points.md
      - pytorch.md
      - c-library.md
      - onnx.md
  - Existing models:
      - moving-over.md
      - checkpoints.md
      - zoos.md
  - Reference:
      - reference.md
      - operators.md
      - glossary.md
      - performance.md
  - Working on it:
      - contributing.md
      - architecture.md
      - testing.md
      - simulator.md
