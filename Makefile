PYTHON ?= python3
OUT ?= output
BIN := .venv/bin
# uv finds or downloads the Python version in .python-version. Any $(PYTHON) can install uv.
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
INSTALL := "$(UV)" pip install --quiet --python .venv --constraint requirements.lock

.PHONY: report test book lab benchmark reference lock

report: .venv/.report
	$(BIN)/nobias run --model openai-community/gpt2 --out "$(OUT)" --no-book
	$(BIN)/nobias run completions pairs --model FacebookAI/xlm-roberta-base --language no --out "$(OUT)"

test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

book: .venv/.report
	$(BIN)/nobias build --out "$(OUT)"

lab: .venv/.lab
	$(BIN)/jupyter lab

benchmark: .venv/.benchmark
	UV="$(UV)" $(BIN)/python -m tests.benchmarks

reference: .venv/.report
	$(BIN)/python -m nobias_utils.workflows.reference

lock: .venv/.python
	"$(UV)" pip compile --quiet --upgrade --all-extras --no-annotate pyproject.toml \
		--custom-compile-command "make lock" --output-file requirements.lock

.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --only-binary :all: uv

.venv/.python: .python-version | $(filter .uv/%,$(UV))
	"$(UV)" venv --quiet --clear --seed .venv
	touch $@

.venv/.report: pyproject.toml requirements.lock .venv/.python
	$(INSTALL) --only-binary :all: --editable .
	touch $@

.venv/.test .venv/.lab: .venv/.%: pyproject.toml requirements.lock .venv/.python
	$(INSTALL) --only-binary :all: --editable ".[$*]"
	touch $@

# Some of lm-eval's dependencies have no wheel. They are pure Python, and need no compiler.
.venv/.benchmark: pyproject.toml requirements.lock .venv/.python
	$(INSTALL) --editable ".[benchmark]"
	touch $@
