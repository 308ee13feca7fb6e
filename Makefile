# Every target does its own set-up. `make demo` needs only Python and a C compiler. The tests and
# `make install` are for Debian, and install the packages that are missing with sudo.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet
PACKAGES := agent hypercall sim symbolize

# `make test` uses the last of these, and `make test-all` each.
PYTHONS := 3.11 3.12 3.13 3.14
NEWEST := $(lastword $(PYTHONS))
# Makes the targets that follow it with the Python of this version.
with_python = python=$$(.ci/find-python $1) && \
	$(MAKE) --no-print-directory --jobs=4 VENV=build/venv-$1 PYTHON="$$python"
# A lab needs two cores to itself, so only the other tests run side by side.
PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal

TEST_DEBS := binutils chromium cpio fonts-dejavu-core g++ gcc golang-go libc6-dev \
	libdevel-nytprof-perl liblwt-ocaml-dev libxen-dev linux-perf llvm mmdebstrap ocaml-findlib \
	ocaml-nox openssl qemu-system-x86 systemd xz-utils
# A Node.js from elsewhere will do, and brings its own npm, which Debian's would conflict with.
ALL_DEBS := $(TEST_DEBS) firefox-esr git $(if $(shell command -v npm),,nodejs npm)

PREFIX := /opt/unikprof
BINDIR := /usr/local/bin
# Root will run the installed copy, so it must not depend on a Python in someone's home.
SYSTEM_PYTHON := /usr/bin/python3
AS_ROOT := $(if $(filter 0,$(shell id -u)),,sudo)

DIST := dist
WHEEL = $(wildcard $(DIST)/unikprof-*.whl)
VERSION = $(word 2,$(subst -, ,$(notdir $(WHEEL))))
OFFLINE_PYTHONS := 3.11 3.13

BENCHMARKS := $(sort $(shell grep -l '^if __name__' tests/benchmarks/*.py))

.PHONY: help demo test test-all lint sanitize bench install wheel offline archives clean
.PHONY: build build-dev lab-files test-debs all-debs

help:
	@echo 'make demo     profile a simulated guest and draw its flame graph'
	@echo 'make test     lint, types and tests, on real Xen under QEMU too'
	@echo 'make test-all the same, with the long tests, a second Xen and every Python'
	@echo 'make bench    every benchmark, which wants an otherwise idle machine'
	@echo 'make sanitize the compiled modules under AddressSanitizer'
	@echo 'make install  install into $(PREFIX), with a link in $(BINDIR)'
	@echo 'make wheel    one wheel in dist/, for Python 3.11 and later'
	@echo 'make offline  archives in dist/ that install with no pip, network or compiler'

demo: build
	@mkdir -p build/demo
	$(BIN)/unikprof-agent --simulate --freq 999 --duration 10s -o build/demo/mirage-web.unikprof
	$(BIN)/unikprof-agent report build/demo/mirage-web.unikprof -o build/demo/mirage-web.html

test: test-debs
	+@$(call with_python,$(NEWEST)) lint build-dev lab-files
	build/venv-$(NEWEST)/bin/pytest -m 'not lab and not long' $(PARALLEL)
	build/venv-$(NEWEST)/bin/pytest -m 'lab and not long'

test-all: all-debs
	+@set -e; for version in $(filter-out $(NEWEST),$(PYTHONS)); do \
		$(call with_python,$$version) build-dev || exit; \
		build/venv-$$version/bin/pytest $(PARALLEL); \
	done
	+@$(call with_python,$(NEWEST)) lint build-dev lab-files
	build/venv-$(NEWEST)/bin/pytest -m 'not lab' $(PARALLEL)
	build/venv-$(NEWEST)/bin/pytest -m lab

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sanitize: test-debs build-dev
	tests/hostile/sanitize

bench: all-debs build-dev
	@for file in $(BENCHMARKS); do \
		echo "== $$file"; $(BIN)/python -m tests.benchmarks.$$(basename $$file .py) || exit; \
	done

wheel: $(VENV)/.tools
	rm -f $(DIST)/*.whl
	$(BIN)/python -m build --quiet --quiet --no-isolation --outdir $(DIST)

install: wheel
	@.ci/install-debs python3-venv
	$(AS_ROOT) $(SYSTEM_PYTHON) -m venv $(PREFIX)
	$(AS_ROOT) $(PREFIX)/bin/pip install --quiet --force-reinstall "$$(ls $(DIST)/*.whl)[sim]"
	$(AS_ROOT) ln -sf $(PREFIX)/bin/unikprof-agent $(BINDIR)/unikprof-agent
	@echo 'Installed. Try: sudo unikprof-agent doctor'

offline: wheel
	$(MAKE) archives

# glibc 2.28 is older than that of any dom0 with one of these Pythons.
archives:
	@set -e; for python in $(OFFLINE_PYTHONS); do \
		name=unikprof-$(VERSION)-python$$python; stage=$(DIST)/$$name; rm -rf $$stage; \
		$(PIP) --no-compile --only-binary :all: --python-version $$python \
			--platform linux_x86_64 --platform manylinux2014_x86_64 \
			--platform manylinux_2_28_x86_64 --target $$stage/packages $(WHEEL); \
		rm -rf $$stage/packages/bin $$stage/packages/*.dist-info/direct_url.json; \
		echo $$python > $$stage/python-version; \
		cp install-offline.sh $$stage/install.sh; \
		(cd $$stage && find packages -type f -exec sha256sum {} + > SHA256SUMS); \
		(cd $(DIST) && tar --owner=0 --group=0 -czf $$name.tar.gz $$name && rm -r $$name && \
			sha256sum $$name.tar.gz | tee $$name.tar.gz.sha256); \
	done

# Compiled modules sit beside their sources and shadow them, so none may be stale, or be left from
# another Python. They are copied from build/, and only what has changed is compiled.
build: $(VENV)/.sim
build-dev: $(VENV)/.dev
build build-dev:
	@find $(PACKAGES) -name '*.so' -delete
	$(BIN)/python setup.py --quiet build_ext --inplace

# The tests would make these on first use. Here they are made while the compiler runs.
lab-files: $(VENV)/.tools
	$(BIN)/python -m tests.lab prepare

$(BIN)/pip:
	@.ci/make-venv "$(PYTHON)" $(VENV) || { rm -f $@; exit 1; }

$(VENV)/.tools: pyproject.toml | $(BIN)/pip
	$(PIP) --no-compile --upgrade 'setuptools>=77' 'Cython>=3.1' build click
	@touch $@

$(VENV)/.sim $(VENV)/.dev: $(VENV)/.%: $(VENV)/.tools
	$(PIP) --no-compile --no-build-isolation --editable '.[$*]'
	@touch $@

test-debs:
	@.ci/install-debs $(TEST_DEBS)

all-debs:
	@.ci/install-debs $(ALL_DEBS)

clean:
	rm -rf build dist $(VENV) *.egg-info
	find $(PACKAGES) -name '*.so' -delete
