site_name: acros-langfir
use_directory_urls: false  # So that the built pages open from a folder, with no server.

exclude_docs: "*.py"

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that a link works there too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false}
            extensions: [docs/api/fence_examples.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            preload_modules: [acros_common, configuration_acros, modeling_acros, saving_acros]
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: index.md
  - The demo: demo.md
  - Upgrading: upgrading.md
  - Guides:
      - chat.md
      - serving.md
      - langfir.md
      - meanings.md
      - tagging.md
      - senses.md
      - induction.md
      - word-edits.md
      - adapting.md
      - evaluation.md
  - Results:
      - langfir-results.md
      - acros-results.md
  - Reference:
      - model.md
      - input-files.md
      - limits.md
      - formats.md
      - acros: api/acros.md
      - langfir: api/langfir.md
      - Training: api/training.md
  - Development: development.md
