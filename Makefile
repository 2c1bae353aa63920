# A front for CMake. Targets that call need-packages install what they lack; the rest never do.

BUILD ?= build
PREFIX ?= /usr/local
OPTIONS ?=
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Debian's own Python, since that is the one that sees Debian's pytest.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
FUZZ_SECONDS ?= 5

MAKEFLAGS += --no-print-directory

# $(call build,DIRECTORY,OPTIONS)
build = { cmake -S . -B $(1) -DAGAIN_REQUIRE_ALL=OFF $(2) $(OPTIONS) && \
	cmake --build $(1) -j $(JOBS); }

.PHONY: all install demo test test-threads lint fuzz bench clean

all:
	$(call build,$(BUILD))

install: all
	cmake --install $(BUILD) --prefix "$(PREFIX)"

demo:
	@scripts/need-packages build demo
	@$(call build,$(BUILD)) >/dev/null
	@examples/demo $(BUILD)

test:
	@scripts/need-packages build test
	$(call build,$(BUILD),-DAGAIN_REQUIRE_ALL=ON)
	cd $(BUILD) && ctest -j $(JOBS) --output-on-failure --no-tests=error
	AGAIN_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -q -n 4

test-threads:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/threads,-DCMAKE_C_COMPILER=clang -DAGAIN_SANITIZE=thread -DAGAIN_TOOLS=OFF \
		-DAGAIN_EXAMPLES=OFF)
	cd $(BUILD)/threads && setarch -R ctest -R '^(breaker|budget|run)$$' --output-on-failure \
		--no-tests=error

lint:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/lint,-DCMAKE_C_COMPILER=clang -DAGAIN_REQUIRE_ALL=ON -DAGAIN_WERROR=ON \
		-DAGAIN_BENCH=ON)
	PYTHON=$(PYTHON) scripts/lint $(BUILD)/lint

fuzz:
	@scripts/need-packages build test lint
	$(call build,$(BUILD)/fuzz,-DCMAKE_C_COMPILER=clang -DAGAIN_REQUIRE_ALL=ON -DAGAIN_FUZZ=ON \
		-DAGAIN_SANITIZE='address$(comma)undefined' -DAGAIN_TOOLS=OFF -DAGAIN_EXAMPLES=OFF \
		-DAGAIN_FUZZ_SECONDS=$(FUZZ_SECONDS))
	cd $(BUILD)/fuzz && ctest -j $(JOBS) -R '^fuzz' --output-on-failure --no-tests=error

bench:
	@scripts/need-packages build bench
	@$(call build,$(BUILD)/bench,-DAGAIN_BENCH=ON -DAGAIN_TESTS=OFF) >/dev/null
	@PYTHONPATH=scripts $(PYTHON) bench/run.py $(BUILD)/bench $(ONLY)

clean:
	rm -rf $(BUILD)

comma := ,
