# conda env create -f environment.yml && conda activate nobias
name: nobias
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint requirements.lock
      - --editable .
