# Programs written for ONNX Runtime, run on Tercel. Their packages, and any toolchain that the system lacks,
# are fetched on first use and built in .cache/clients. Options go in CLIENTS, as in CLIENTS="-k java".

.PHONY: test-clients bench-clients

test-clients: build .venv/.dev-installed
	cmake --build build --target tercel_ort_signatures
	$(PYTHON) -m pytest tests/clients $(CLIENTS)

bench-clients: build .venv/.dev-installed
	$(PYTHON) -m bench.clients $(CLIENTS)
