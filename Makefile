# Every target does its own set-up, on Debian 12. Missing Debian packages are installed with sudo.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := agent hypercall sim symbolize

BUILD_DEBS := gcc libc6-dev python3-dev python3-venv
TEST_DEBS := binutils chromium cpio fonts-dejavu-core g++ git golang-go libdevel-nytprof-perl \
	liblwt-ocaml-dev libxen-dev linux-perf llvm mmdebstrap ocaml-findlib ocaml-nox \
	openssl qemu-system-x86 systemd xz-utils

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

.PHONY: help demo test test-all lint sanitize bench install wheel offline archives build clean build-debs test-debs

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

test: lint test-debs
	$(BIN)/pytest -m 'not long'

test-all: lint test-debs
	$(BIN)/pytest -m ''

lint: build $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

sanitize: build $(VENV)/.dev test-debs
	tests/hostile/sanitize

bench: build $(VENV)/.dev test-debs
	@for file in $(BENCHMARKS); do \
		echo "== $$file"; $(BIN)/python -m tests.benchmarks.$$(basename $$file .py) || exit; \
	done

wheel: $(VENV)/.installed
	rm -f $(DIST)/*.whl
	$(BIN)/python -m build --quiet --quiet --no-isolation --outdir $(DIST)

install: wheel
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
		$(BIN)/pip install --quiet --no-compile --only-binary :all: --python-version $$python \
			--platform linux_x86_64 --platform manylinux2014_x86_64 \
			--platform manylinux_2_28_x86_64 --target $$stage/packages $(WHEEL); \
		rm -rf $$stage/packages/bin $$stage/packages/*.dist-info/direct_url.json; \
		echo $$python > $$stage/python-version; \
		cp install-offline.sh $$stage/install.sh; \
		(cd $$stage && find packages -type f -exec sha256sum {} + > SHA256SUMS); \
		(cd $(DIST) && tar --owner=0 --group=0 -czf $$name.tar.gz $$name && rm -r $$name && \
			sha256sum $$name.tar.gz | tee $$name.tar.gz.sha256); \
	done

# Compiled modules sit beside their sources and shadow them, so they must never be stale.
build: $(VENV)/.installed
	$(BIN)/python setup.py --quiet build_ext --inplace

$(VENV)/.installed: pyproject.toml | build-debs
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --upgrade 'setuptools>=77' 'Cython>=3.1' build
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[sim]'
	@touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	@touch $@

build-debs:
	@.ci/install-debs $(BUILD_DEBS)

# A Node.js from elsewhere will do, and brings its own npm, which Debian's would conflict with.
test-debs:
	@.ci/install-debs $(TEST_DEBS) $(if $(shell command -v npm),,nodejs npm)

clean:
	rm -rf build dist $(VENV) *.egg-info
	find $(PACKAGES) -name '*.so' -delete
