# The suites under Clang's sanitizers, and the fuzzers. See SECURITY.md.

# Those that need neither the command nor another program linked to the library.
SANITIZED_SUITES ?= $(addprefix tests/python/,test_backend.py api cpu format/test_reader.py ml ops passes random_graphs runtime)
FUZZ_SECONDS ?= 300

.PHONY: test-sanitizers test-asan test-tsan fuzz fuzz-parsers fuzz-models

test-sanitizers: test-asan test-tsan

build-%san/build.ninja: | packages .venv/.dev-installed
	@requirements/install-debian libclang-rt-22-dev llvm-22
	cmake --preset $*san

test-asan fuzz-parsers fuzz-models: export UBSAN_OPTIONS := halt_on_error=1:print_stacktrace=1

# Python is not instrumented, so the sanitizer's runtime is loaded ahead of it, with the C++ library that it hooks.
test-asan: build-asan/build.ninja
	cmake --build build-asan --target tercel_python tercel_tests
	ASAN_OPTIONS=allocator_may_return_null=1 build-asan/bin/tercel_tests --gtest_brief=1
	ASAN_OPTIONS=allocator_may_return_null=1:detect_leaks=0 PYTHONPATH=$(CURDIR)/build-asan/python \
		LD_PRELOAD="$$(clang++-22 -print-file-name=libclang_rt.asan-$$(uname -m).so) libstdc++.so.6" \
		$(PYTHON) -m pytest --capture=sys --ignore tests/python/api/test_switch.py $(SANITIZED_SUITES)

test-tsan: build-tsan/build.ninja
	cmake --build build-tsan --target tercel_tests
	TSAN_OPTIONS=halt_on_error=1:allocator_may_return_null=1 build-tsan/bin/tercel_tests --gtest_brief=1

fuzz: fuzz-parsers fuzz-models

build-asan/fuzz/seeds: | build build-asan/build.ninja
	PYTHONPATH=tests/python:$$PYTHONPATH $(PYTHON) tests/fuzz/seeds.py $@

# What a fuzzer learns, and any input that crashes it, stay in build-asan/fuzz. The sanitizer limits the memory,
# since the thread that libFuzzer would start for that is reported as a leak.
fuzz-parsers fuzz-models: fuzz-%: build-asan/fuzz/seeds
	cmake --build build-asan --target tercel_fuzz_$*
	cd build-asan/fuzz && mkdir -p $* && \
		../bin/tercel_fuzz_$* -max_total_time=$(FUZZ_SECONDS) -max_len=16384 -timeout=120 -rss_limit_mb=0 $* seeds/$*
