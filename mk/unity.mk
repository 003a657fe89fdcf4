.PHONY: unity test-unity

# The Unity package, with this machine's library as its plug-in, in build/unity.
unity: build/build.ninja
	cmake --build build --target tercel
	mkdir -p build/unity/Plugins
	cp -R bindings/unity/. build/unity
	cp LICENSE build/unity/LICENSE.md
	cp $$(ls build/lib/libtercel.* | grep -v '\.a$$') build/unity/Plugins

# Installs Mono and .NET if they are missing. `make test-clients` runs this too.
test-unity: build .venv/.dev-installed
	$(PYTHON) -m pytest tests/clients/test_unity.py
