PYTHON ?= python3
# One folder for each interpreter, as in: make test PYTHON=python3.14 VENV=.venv-3.14
VENV := .venv
BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
TOOLS := $(VENV)/$(BIN)
BENCH := .venv-bench/$(BIN)

# Make an environment, or keep the one that is there. xgboost-cpu owns the same files as xgboost, and
# uninstalling either breaks the other, so both go before xgboost is installed.
define environment
$(PYTHON) -m venv $(1)
if $(1)/$(BIN)/python -m pip show --quiet xgboost-cpu 2>/dev/null; then \
	$(1)/$(BIN)/python -m pip uninstall --quiet --yes xgboost-cpu xgboost; fi
endef

.PHONY: demo test test-floors test-install lint docs outputs bench research

demo: $(VENV)/base
	$(TOOLS)/quantml demo --out out/demo

test: $(VENV)/test
	$(TOOLS)/pytest -n auto --dist loadgroup

# The same tests on the oldest version of every dependency that pyproject.toml allows.
test-floors:
	$(call environment,.venv-floors)
	grep -oE '[a-z0-9-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml | sed -E 's/(\[.*\])?>=/==/' > .venv-floors/floors
	.venv-floors/$(BIN)/python -m pip install --quiet -c .venv-floors/floors -e ".[test]"
	.venv-floors/$(BIN)/pytest -n auto --dist loadgroup

# Install from a wheel and from a git URL into a clean environment, and use each.
test-install: $(VENV)/base
	$(TOOLS)/python .ci/check_wheel.py

lint: $(VENV)/lint
	$(TOOLS)/ruff check .
	$(TOOLS)/ruff format --check .
	$(TOOLS)/mypy
	$(TOOLS)/lint-imports

# The manual as a site. It runs the gallery, and fails on a stale output or a broken link.
docs: $(VENV)/docs
	rm -rf out/site
	$(TOOLS)/python -m docs.tools.site out/site

# Run these pages, and write what they print and draw into them: make outputs PAGES=docs/tutorial.md
outputs: $(VENV)/test
	$(TOOLS)/python -m docs.tools.fill $(PAGES)

bench: .venv-bench/peers
	$(BENCH)/python -m benchmarks.run $(CASES)

research: $(VENV)/base
	for study in research/*/run.py; do $(TOOLS)/python $$study || exit 1; done

# The version is in __init__.py.
$(VENV)/base: pyproject.toml quantml/__init__.py
	$(call environment,$(VENV))
	$(TOOLS)/python -m pip install --quiet -e .
	touch $@

$(VENV)/test $(VENV)/lint $(VENV)/docs: $(VENV)/base
	$(TOOLS)/python -m pip install --quiet -e ".[$(@F)]"
	touch $@

.venv-bench/peers: pyproject.toml benchmarks/requirements.txt
	$(call environment,.venv-bench)
	$(BENCH)/python -m pip install --quiet -r benchmarks/requirements.txt -e .
	touch $@
