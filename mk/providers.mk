# The providers' plug-ins, and their tests on devices that every machine has: Mesa's software Vulkan, Chromium's
# SwiftShader and OpenVINO's CPU. wgpu-native comes from conda-forge through micromamba,
# unless WEBGPU names a prefix that has it.

WEBGPU ?= $(CURDIR)/.cache/wgpu

.PHONY: providers test-providers

$(WEBGPU)/include/webgpu.h:
	micromamba create -qy -p $(WEBGPU) -c conda-forge wgpu-native=27.0.4.0 webgpu-headers

.venv/.providers-installed: requirements/providers.txt .venv/.dev-installed
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

# Builds them into build/providers. Set TERCEL_PROVIDER_PATH to that folder to use them.
providers: build $(WEBGPU)/include/webgpu.h .venv/.providers-installed
	cmake --preset dev -DTERCEL_WEBGPU=$(WEBGPU) \
	  -DTERCEL_OPENVINO="$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/openvino"
	cmake --build build --target tercel_providers

test-providers: providers web browser $(BENCH_PACKAGES)
	@requirements/install-debian libvulkan1 mesa-vulkan-drivers
	TERCEL_PROVIDER_PATH=$(CURDIR)/build/providers $(PYTHON) -m pytest tests/providers
