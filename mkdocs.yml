site_name: oarlock
site_dir: build/site
strict: true
use_directory_urls: false
exclude_docs: /hooks/
hooks: [docs/hooks/reference.py, docs/hooks/repository.py]
watch: [README.md, CONTRIBUTING.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false # Pygments does it while building, so a page needs no network.
  navigation_depth: 2
extra_css: [style.css]

markdown_extensions:
  - codehilite: { noclasses: true, guess_lang: false }
  - toc: { permalink: true }

nav:
  - Start:
      - Overview: index.md
      - install.md
      - tour.md
      - platforms.md
      - performance.md
      - glossary.md
  - Run models:
      - onnx.md
      - paddle.md
      - language-models.md
      - ocr-and-speech.md
      - quantization.md
      - backends.md
      - cuda.md
      - cli.md
  - Write models:
      - tensors.md
      - array-api.md
      - linalg.md
      - layers.md
      - images.md
      - to_static and plans: jit.md
      - static.md
      - saving.md
      - onnx-export.md
  - Train:
      - training.md
      - gradients.md
      - optimizers.md
      - data.md
      - mixed-precision.md
      - distributed.md
  - Write backends:
      - writing-a-backend.md
      - devices.md
      - compilers.md
      - checking.md
  - Reference: # docs/hooks/reference.py adds a page for each module.
      - api.md
      - limits.md
      - model-format.md
      - compatibility.md
  - Contribute:
      - repository/CONTRIBUTING.md
      - architecture.md
      - adding-an-op.md
      - testing.md
