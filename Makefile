# A front for CMake. Targets that call need-packages install what they lack; the rest never do.

BUILD ?= build
PREFIX ?= /usr/local
OPTIONS ?=
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Debian's own Python, since that is the one that sees Debian's pytest.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
FUZZ_SECONDS ?= 5
SOAK_SECONDS ?= 300
VERSION := $(shell scripts/version)
SOURCES := $(filter-out build $(BUILD),$(wildcard *)) .ci .clang-format .clang-tidy .gitignore
THREADED_TESTS = ports $(patsubst test_%.c,%,$(notdir $(shell grep -rl pthread_create tests/unit)))
COVERAGE_TESTS := curl keys library/test_faults.py proxy
# The proxy's tests in which several workers, or another of its threads, take part.
THREADED_PROXY_TESTS := test_proxy_keys or test_proxy_operating or test_proxy_fleet or workers
CROSS_TARGETS ?= aarch64-macos x86_64-macos x86_64-freebsd

MAKEFLAGS += --no-print-directory

# $(call build,DIRECTORY,OPTIONS)
build = { cmake -S . -B $(1) -DAGAIN_REQUIRE_ALL=OFF -DAGAIN_TESTS=ON $(2) $(OPTIONS) && \
	cmake --build $(1) -j $(JOBS); }

# $(call unit_tests,DIRECTORY) and $(call program_tests,DIRECTORY,FILES)
unit_tests = cd $(1) && ctest -j $(JOBS) --output-on-failure --no-tests=error
program_tests = AGAIN_BUILD=$(abspath $(1)) $(PYTHON) -m pytest -q -n 4 $(2)

.PHONY: all install dist package amalgamation static demo test test-exhaustive test-threads \
	test-musl test-32 test-latest test-in-conda test-kubernetes test-release cross coverage soak \
	lint fuzz bench clean

all:
	$(call build,$(BUILD),-DAGAIN_TESTS=OFF)

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

dist:
	mkdir -p $(BUILD)
	tar -czf $(BUILD)/again-$(VERSION).tar.gz --sort=name --owner=0 --group=0 --numeric-owner \
		--exclude=__pycache__ --transform 's,^,again-$(VERSION)/,' $(SOURCES)

package:
	@scripts/need-packages build package
	$(call build,$(BUILD)/package,-DAGAIN_REQUIRE_ALL=ON -DAGAIN_TESTS=OFF -DAGAIN_EXAMPLES=OFF \
		-DCMAKE_INSTALL_PREFIX=/usr -DCMAKE_SKIP_INSTALL_RPATH=ON)
	umask 022 && cd $(BUILD)/package && cpack && mv again_*.deb ..

amalgamation:
	scripts/amalgamate $(VERSION) $(BUILD)/amalgamation

# It starts clean, because CMake would keep the compiler of the last time and ignore CC.
static:
	rm -rf $(BUILD)/static/CMakeCache.txt $(BUILD)/static/CMakeFiles
	cmake -S . -B $(BUILD)/static -DAGAIN_STATIC_COMMAND=ON -DAGAIN_LIBC_ONLY=ON \
		-DAGAIN_TESTS=OFF -DAGAIN_EXAMPLES=OFF $(OPTIONS)
	cmake --build $(BUILD)/static -j $(JOBS) --target again-program
	@echo "Made $(BUILD)/static/bin/again"

demo:
	@scripts/need-packages build demo
	@$(call build,$(BUILD),-DAGAIN_TESTS=OFF) >/dev/null
	@examples/demo $(BUILD)

test:
	@scripts/need-packages build test
	$(call build,$(BUILD),-DAGAIN_REQUIRE_ALL=ON)
	$(call unit_tests,$(BUILD))
	$(call program_tests,$(BUILD),-m 'not exhaustive')

test-exhaustive:
	@scripts/need-packages build test
	$(call build,$(BUILD),-DAGAIN_REQUIRE_ALL=ON)
	$(call program_tests,$(BUILD),-m exhaustive)

test-threads:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/threads,-DCMAKE_C_COMPILER=clang -DAGAIN_SANITIZE=thread \
		-DAGAIN_REQUIRE_ALL=ON -DAGAIN_TOOLS=ON -DAGAIN_EXAMPLES=OFF)
	cd $(BUILD)/threads && setarch -R ctest --output-on-failure --no-tests=error \
		-R '^($(subst $(space),|,$(THREADED_TESTS)))$$'
	TSAN_OPTIONS=halt_on_error=1 setarch -R env \
		$(call program_tests,$(BUILD)/threads,tests/programs/proxy -k '$(THREADED_PROXY_TESTS)')

test-musl:
	@scripts/need-packages build test musl
	$(call build,$(BUILD)/musl,-DCMAKE_C_COMPILER=musl-gcc -DAGAIN_LIBC_ONLY=ON)
	$(call unit_tests,$(BUILD)/musl)
	$(call program_tests,$(BUILD)/musl,tests/programs/command)

test-32:
	@scripts/need-packages build 32
	$(call build,$(BUILD)/32,-DCMAKE_C_FLAGS=-m32 -DAGAIN_LIBC_ONLY=ON)
	$(call unit_tests,$(BUILD)/32)

test-latest:
	@scripts/need-packages build test
	scripts/conda-env latest $(MAKE) test-in-conda BUILD=$(BUILD)/latest

# It starts clean, because CMake does not notice a compiler or a library that is replaced in place.
# The fleet's tests would fall back on Redis without a word, so it makes sure of Valkey first.
test-in-conda:
	rm -rf $(BUILD)/CMakeCache.txt $(BUILD)/CMakeFiles
	$(CONDA_PREFIX)/bin/valkey-server --version
	$(call build,$(BUILD),-DCMAKE_C_COMPILER=$(CONDA_PREFIX)/bin/gcc -DAGAIN_WERROR=ON \
		-DAGAIN_REQUIRE_ALL=ON)
	scripts/check-loaded $(CONDA_PREFIX) $(BUILD)/bin/* $(BUILD)/lib/*.so $(BUILD)/tests/*_driver
	$(call unit_tests,$(BUILD))
	$(call program_tests,$(BUILD))

test-release:
	@scripts/need-packages build test package release
	$(PYTHON) -m pytest -q -n 2 --dist loadfile --confcutdir tests/release tests/release

cross:
	@scripts/need-packages build
	JOBS=$(JOBS) scripts/conda-env cross scripts/cross $(BUILD)/cross $(CROSS_TARGETS)

test-kubernetes:
	@scripts/need-packages build test
	$(call build,$(BUILD),-DAGAIN_REQUIRE_ALL=ON)
	AGAIN_BUILD=$(abspath $(BUILD)) scripts/conda-env kubernetes \
		$(PYTHON) -m pytest -q tests/programs/docs/test_kubernetes.py

coverage:
	@scripts/need-packages build test coverage
	rm -rf $(BUILD)/coverage
	$(call build,$(BUILD)/coverage,-DAGAIN_REQUIRE_ALL=ON -DAGAIN_COVERAGE=ON)
	$(call unit_tests,$(BUILD)/coverage)
	$(call program_tests,$(BUILD)/coverage,$(COVERAGE_TESTS:%=tests/programs/%))
	gcovr $(BUILD)/coverage --filter src/ --print-summary --fail-under-line 90
	gcovr $(BUILD)/coverage --filter tools/again-proxy/ --print-summary --fail-under-line 90

soak:
	@scripts/need-packages build test
	$(call build,$(BUILD)/asan,-DAGAIN_REQUIRE_ALL=ON -DAGAIN_SANITIZE='address$(comma)undefined')
	AGAIN_BUILD=$(abspath $(BUILD)/asan) PYTHONPATH=scripts:tests/support \
		$(PYTHON) tests/soak/soak.py $(SOAK_SECONDS)

lint:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/lint,-DCMAKE_C_COMPILER=clang -DAGAIN_REQUIRE_ALL=ON -DAGAIN_WERROR=ON \
		-DAGAIN_BENCH=ON)
	PYTHON=$(PYTHON) scripts/lint $(BUILD)/lint

fuzz:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/fuzz,-DCMAKE_C_COMPILER=clang -DAGAIN_REQUIRE_ALL=ON -DAGAIN_FUZZ=ON \
		-DAGAIN_SANITIZE='address$(comma)undefined' -DAGAIN_TOOLS=ON -DAGAIN_EXAMPLES=OFF \
		-DAGAIN_FUZZ_SECONDS=$(FUZZ_SECONDS))
	cd $(BUILD)/fuzz && ctest -j $(JOBS) -R '^fuzz' --output-on-failure --no-tests=error

bench:
	@scripts/need-packages build bench
	@$(call build,$(BUILD)/bench,-DAGAIN_BENCH=ON -DAGAIN_TESTS=OFF) >/dev/null
	@PYTHONPATH=scripts $(PYTHON) bench/run.py $(BUILD)/bench $(ONLY)

clean:
	rm -rf $(BUILD)

comma := ,
space := $() $()
