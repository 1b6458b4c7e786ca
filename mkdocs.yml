site_name: graphflow
site_dir: build/site
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
hooks:
  - tools/site_pages.py
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/installed]
          options:
            filters: ["!^_"]
            heading_level: 3
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - First ten minutes: [start-pytorch.md, start-numpy.md, start-codelets.md]
  - Run a model: [pytorch.md, models.md, gpt2.md]
  - Run NumPy code: [array-programs.md, wave-tutorial.md, loops-and-branches.md, changes-in-place.md, state.md, ops-in-jit.md]
  - Write codelets: [codelets.md, debugging.md, examples.md, poplar.md]
  - Find what is slow: [profiling.md, tuning.md, counting.md, layouts.md, gpt2-profile.md]
  - Try other machines: [machines.md, sweeps.md, machines-compared.md]
  - Run other jobs: [sparse.md, solvers.md, graph-algorithms.md, mlir.md, mpi.md]
  - Reference: [programming-model.md, commands.md, cost-model.md, files.md, profile-format.md, api.md]
  - Reference of ops: [ops.md, matmul.md, convolutions.md, transformer-ops.md, torch-ops.md]
  - Inside: [performance.md, architecture.md, tensor-ir.md]
