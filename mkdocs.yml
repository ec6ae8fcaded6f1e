site_name: tensorspan
site_description: Evaluate and train tensor graphs on whatever devices a machine has.
site_dir: build/manual
use_directory_urls: false  # The built pages can be opened as files, without a server.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [style.css]
plugins: [search]
hooks: [tests/docs/api_reference.py]
markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}

validation:
  omitted_files: warn
  anchors: warn

nav:
  - Start: index.md
  - Tutorials:
      - Install, and write a backend: tutorials/backend.md
      - Place a model on several devices: tutorials/placement.md
      - Compare backends: tutorials/compare.md
  - Models:
      - tensorflow.md
      - onnx.md
      - training.md
      - layers.md
      - control-flow.md
      - debugging.md
      - files.md
      - image.md
      - tosa.md
  - Devices:
      - devices.md
      - opencl.md
      - clusters.md
      - backends.md
  - Reference:
      - commands.md
      - ops.md
      - numerics.md
      - limits.md
      - performance.md
      - architecture.md
      - Python API: [Overview: api.md]  # The hook adds a page for each namespace.
