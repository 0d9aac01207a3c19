# Without TORCH, scripts/pick_torch.py picks a build that fits the card and the driver, and keeps one that works.
# To name one yourself: make run TORCH=torch==2.11.0
PYTHON ?= python3
OLDEST_PYTHON ?= PYENV_VERSION=3.10 python3.10
TORCH ?=
ARGS ?= +sweep=h2d_copy
# Another TORCH makes another mark, so that it is installed.
MARK = installed$(shell printf %s '$(TORCH)' | tr -c '[:alnum:].' -)

# The tests start many interpreters, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-oldest

run: .venv/$(MARK)
	.venv/bin/python -m gpuexp $(ARGS)

test: .venv-test/$(MARK)
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy
	.venv-test/bin/lint-imports
	$(call pytest,.venv-test)

test-oldest: .venv-oldest/ready
	$(call pytest,.venv-oldest)

pytest = $(1)/bin/pytest -q -n 2 --dist loadfile -m "not gpu" && $(1)/bin/pytest -q -m gpu

.venv/$(MARK): EXTRAS = report
.venv-test/$(MARK): EXTRAS = dev
%/$(MARK): pyproject.toml
	$(PYTHON) -m venv $*
	torch='$(TORCH)' && torch=$${torch:-$$(PYTHONPATH=. $*/bin/python scripts/pick_torch.py)} && \
	    $*/bin/python -m pip install --quiet --no-compile "$$torch" --editable ".[$(EXTRAS)]"
	rm -f $*/installed*
	touch $@

.venv-oldest/ready: pyproject.toml tests/oldest.txt
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet --constraint tests/oldest.txt --editable ".[dev]"
	touch $@
