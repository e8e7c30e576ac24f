# `scripts/docs` builds this. The home page, the navigation and the reference come from the hooks.
site_name: handrail
site_description: Contracts for a language model's replies and tool calls.
strict: true
use_directory_urls: false
hooks: [scripts/docs_hooks.py]
watch: [README.md, src]

theme:
  name: material
  font: false # The site loads nothing from another host.
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.integrate]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: teal }

validation:
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors are spelt as GitHub spells them, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false
            extensions: [scripts/docs_sections.py]
            filters: ["!^_"]
            inherited_members: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
