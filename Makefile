# Every target does its own set-up, on Debian 12. Missing Debian packages are installed with sudo.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := agent hypercall sim symbolize

BUILD_DEBS := gcc libc6-dev python3-dev python3-venv
TEST_DEBS := binutils chromium cpio fonts-dejavu-core g++ git golang-go libdevel-nytprof-perl \
	liblwt-ocaml-dev libxen-dev linux-perf llvm mmdebstrap ocaml-findlib ocaml-nox \
	qemu-system-x86 systemd xz-utils

BENCHMARKS := $(sort $(shell grep -l '^if __name__' tests/benchmarks/*.py))

.PHONY: help demo test quick lint bench build clean build-debs test-debs

help:
	@echo 'make demo   profile a simulated guest and draw its flame graph'
	@echo 'make quick  lint, types and the tests that need no lab'
	@echo 'make test   lint, types and all tests, on real Xen under QEMU too'
	@echo 'make bench  every benchmark, which wants an otherwise idle machine'

demo: build
	@mkdir -p build/demo
	$(BIN)/unikprof-agent --simulate --freq 999 --duration 10s -o build/demo/mirage-web.unikprof
	$(BIN)/unikprof-agent report build/demo/mirage-web.unikprof -o build/demo/mirage-web.html

test: lint test-debs
	$(BIN)/pytest

quick: lint test-debs
	$(BIN)/pytest -q -m 'not lab and not slow'

lint: build $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: build $(VENV)/.dev test-debs
	@for file in $(BENCHMARKS); do \
		echo "== $$file"; $(BIN)/python -m tests.benchmarks.$$(basename $$file .py) || exit; \
	done

# Compiled modules sit beside their sources and shadow them, so they must never be stale.
build: $(VENV)/.installed
	$(BIN)/python setup.py --quiet build_ext --inplace

$(VENV)/.installed: pyproject.toml | build-debs
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'setuptools>=77' 'Cython>=3.1'
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[sim]'
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	@touch $@

build-debs:
	@.ci/install-debs $(BUILD_DEBS)

test-debs:
	@.ci/install-debs $(TEST_DEBS)

clean:
	rm -rf build dist $(VENV) *.egg-info
	find $(PACKAGES) -name '*.so' -delete
