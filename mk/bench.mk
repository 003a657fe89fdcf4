# Benchmarks. Options go in BENCH, as in `make bench BENCH="--threads 1 --precision fast"`.
# Models are exported into .cache/models on first use; YOLOX=path supplies yolox_nano.onnx.

BENCH_PACKAGES := .venv/.bench-installed

$(BENCH_PACKAGES): bench/requirements.txt | build
	$(PYTHON) -m pip install --quiet -r $<
	touch $@

.PHONY: bench bench-wide bench-ops bench-overheads bench-accuracy bench-pictures

bench: build $(BENCH_PACKAGES)
	$(PYTHON) -m bench --suite float,quantized,decoder,trees $(BENCH)

bench-wide: build $(BENCH_PACKAGES)
	$(PYTHON) -m bench --suite wide,real $(BENCH)

bench-ops: build .venv/.dev-installed
	$(PYTHON) -m bench.ops $(BENCH)

bench-overheads: build $(BENCH_PACKAGES)
	$(PYTHON) -m bench.overheads $(BENCH)

bench-accuracy: build $(BENCH_PACKAGES)
	$(PYTHON) -m bench.accuracy $(BENCH)

bench-pictures: build $(BENCH_PACKAGES)
	$(PYTHON) -m bench.pictures $(BENCH)

# The time and memory of a load, by nodes, trees and weights. Needs 5 GB of memory and of temporary files.
.PHONY: bench-scaling
bench-scaling: build .venv/.dev-installed
	$(PYTHON) -m bench.scaling $(BENCH)
