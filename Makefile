# Each target sets up the virtual environment that it needs, and does so again when pyproject.toml changes.
# ARGS goes to the target's command: make test ARGS="-k durable"

PYTHON ?= python3
# Many tests wait on brokers and time limits, so more workers than cores still pay off.
WORKERS ?= 5

.PHONY: demo test lint docs soak bench fuzz

demo: .venv-sample/installed
	.venv-sample/bin/python -m sample_app demo $(ARGS)

test: .venv-test/installed
	.venv-test/bin/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: .venv-lint/installed
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy --strict
	.venv-lint/bin/lint-imports

# Any warning fails the build, such as a broken link, or a page that docs/index.md does not list.
docs: .venv-docs/installed
	.venv-docs/bin/sphinx-build --quiet --fresh-env --fail-on-warning $(ARGS) docs build/docs
	@echo "Open build/docs/index.html"

soak: .venv-test/installed
	.venv-test/bin/python -m tests.soak $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks $(ARGS)

fuzz: .venv-fuzz/installed
	.venv-fuzz/bin/python -m tests.fuzz $(ARGS)

# The stem is the name of an extra.
.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "jmsframework needs Python 3.11 or later, and '$(PYTHON)' is not that." \
			"Name another: make $(MAKECMDGOALS) PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@
