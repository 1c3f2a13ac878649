# Each target sets up all that it needs, in .venv and build/.
#   make run PYTHON=python3.12    another interpreter
#   make run PACKAGES=packages    with no network, from what `make packages` gathered elsewhere

PYTHON ?= python3
export PYTHON PACKAGES

BIN := .venv/bin
SETUP := scripts/setup
# Kernels that gcc compiles wrongly unless the generated code steers around it.
FUZZ_REGRESSIONS := 2122 4573 5952 8068
# Of random kernels, as BACKEND/FIRST_SEED/COUNT. opencl-TARGET is the opencl backend with that target.
FUZZ_RUNS := cpu/0/60 cpu/500000/30 cpu/900000/8 $(FUZZ_REGRESSIONS:%=cpu/%/1) \
  armv8-a/100/6 x86-64-v4-amx/200/4 x86-64-v4-amx/1000000/2 \
  opencl/0/8 opencl-plain/0/30 $(patsubst %,opencl-%/1000000/6,warps sm_89 gfx942 gfx1100) \
  simulated-sm_90a/0/100 simulated-sm_90a/1000000/45 simulated-sm_90a/2000000/30 simulated-sm_80/1000000/15 simulated-sm_75/1000000/15 \
  simulated-standalone/0/20 simulated-standalone/1000000/8 simulated-standalone/2000008/6 \
  $(patsubst %,%/0/6,sm_75 gfx90a gfx942 gfx1100) sm_90a/1000000/20
FUZZ_SUBJECTS ?= bytecode text ttir bundle compiler
FUZZ_SECONDS ?= 1200
FUZZ_FLAGS := -O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all \
  -fsanitize=address,undefined,fuzzer-no-link
SANITIZED := -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Sanitized -DANYTILE_TESTS=ON \
  -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" --log-level=WARNING
CXX_FILES = $(shell find include src python tests examples bench -name '*.cpp' -o -name '*.h')

.PHONY: run test test-slow cpp-tests $(FUZZ_RUNS) test-threads test-amd test-packages fuzz bench lint format build packages clean

run: build
	@$(BIN)/python examples/tour.py

test:
	@$(SETUP) test
	POCL_EXTRA_BUILD_FLAGS=-cl-opt-disable $(MAKE) --no-print-directory -j"$$(nproc)" --output-sync cpp-tests $(FUZZ_RUNS)
	$(BIN)/python -m pytest -q -n auto --maxprocesses=8 -m 'not slow'

test-slow:
	@$(SETUP) test
	$(BIN)/python -m pytest -q -n auto --maxprocesses=8 -m slow

cpp-tests:
	build/anytile_tests --gtest_brief=1

$(FUZZ_RUNS):
	@cd build && $(if $(filter opencl-%,$@),ANYTILE_OPENCL_TARGET=$(patsubst opencl-plain,opencl,$(word 1,$(subst /, ,$@)))) \
	  ./anytile_fuzz $(patsubst opencl-%,opencl,$(subst /, ,$@))

test-threads:
	@$(SETUP) sanitize
	cmake -B build/tsan $(SANITIZED) -DCMAKE_CXX_FLAGS='-gline-tables-only -fsanitize=thread'
	cmake --build build/tsan --target stress_tests
	rm -rf build/tsan/cache
	ANYTILE_CACHE_DIR=build/tsan/cache ANYTILE_NUM_THREADS=4 build/tsan/stress_tests --gtest_filter='-*Million*:*cuda'

test-amd:
	@$(SETUP) test
	scripts/test_amd

test-packages:
	@$(SETUP) test-packages
	scripts/test_packages

fuzz:
	@$(SETUP) sanitize
	cmake -B build/fuzz $(SANITIZED) -DCMAKE_CXX_FLAGS='$(FUZZ_FLAGS)'
	scripts/fuzz $(FUZZ_SECONDS) $(FUZZ_SUBJECTS)

bench:
	@$(SETUP) bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE PYTHONPATH=examples $(BIN)/python bench/cpu.py
	PYTHONPATH=examples $(BIN)/python bench/compile_times.py cpu
	PYTHONPATH=examples $(BIN)/python bench/checking.py
	PYTHONPATH=examples/models $(BIN)/python bench/generation.py
	! nvidia-smi -L >/dev/null 2>&1 || for script in "hopper.py build/hopper" speed.py spellings.py older_targets.py opencl.py library_gpu.py; do \
	  PYTHONPATH=examples $(BIN)/python bench/$$script || exit; \
	done
	cmake --build build --target bench_cpp_api
	for device in cpu $$(nvidia-smi -L >/dev/null 2>&1 && echo cuda); do \
	  PYTHONPATH=examples $(BIN)/python bench/twins.py $$device build/twins && build/bench_cpp_api $$device build/twins || exit; \
	done

lint:
	@$(SETUP) lint
	clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python -m ruff format --check
	$(BIN)/python -m ruff check
	$(BIN)/python -m mypy
	scripts/tidy $(filter %.cpp,$(CXX_FILES))

format:
	@$(SETUP) lint
	clang-format -i $(CXX_FILES)
	$(BIN)/python -m ruff format

build:
	@$(SETUP) run

packages:
	@$(SETUP) packages

clean:
	rm -rf build .venv
