# conda env create -f environment.yml && conda activate batch-workbench, from the project's root.
name: batch-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - torch==2.13.0
      - .[pretrained,lilcom,tensorboard]
