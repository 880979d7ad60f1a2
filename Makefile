# The everyday commands. Each installs the packages it lacks, then drives CMake.
BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
CMAKE_FLAGS ?=
# The llama.cpp to test against. By default conda-forge's is installed under $(BUILD).
GDNKIT_GGML_ROOT ?= $$(scripts/install-llama-cpp $(BUILD)/llama.cpp)

BUILD_PACKAGES = g++ cmake ninja-build libcli11-dev nlohmann-json3-dev libboost-context-dev
TEST_PACKAGES = $(BUILD_PACKAGES) libgtest-dev libsimde-dev
KIT_PACKAGES = libcli11-dev nlohmann-json3-dev libgtest-dev
GPU_KIT ?= build-kit
LLAMA_BUILD = $(BUILD)/native-gdnkit
VLLM_PYTHON = $(BUILD)/vllm-engine/venv/bin/python
PRELOAD = $(if $(filter Linux,$(shell uname)),gdnkit_ggml_preload)

# Only a new build directory takes its generator from this.
export CMAKE_GENERATOR ?= Ninja
CONFIGURE = cmake -S . -B $(BUILD) --log-level=WARNING -DGDNKIT_TOOLS=ON $(CMAKE_FLAGS)

.PHONY: build run test configure-tests lint clean test-python test-transformers bench
.PHONY: configure-llama test-llama bench-llama gpu-code gpu-check gpu-kit
.PHONY: wheel install-vllm test-vllm bench-vllm

build:
	@scripts/install-packages $(BUILD_PACKAGES)
	$(CONFIGURE)
	cmake --build $(BUILD) --parallel $(JOBS) --target gdnkit_command $(PRELOAD)

run: build
	$(BUILD)/bin/gdnkit demo

configure-tests:
	@scripts/install-packages $(TEST_PACKAGES)
	ggml=$(GDNKIT_GGML_ROOT) && $(CONFIGURE) -DGDNKIT_TESTS=ON -DGDNKIT_GGML_ROOT="$$ggml"

test: configure-tests
	cmake --build $(BUILD) --parallel $(JOBS)
	ctest --test-dir $(BUILD) --parallel $(JOBS) --output-on-failure --no-tests=error

lint: configure-tests
	scripts/lint $(BUILD) $(JOBS)

test-python: build
	scripts/install-python $(BUILD) --emulator
	GDNKIT_COMMAND=$(BUILD)/bin/gdnkit .venv/bin/python -m pytest

wheel:
	scripts/build-wheel $(BUILD)/wheel-venv dist

test-transformers:
	scripts/install-python $(BUILD) --emulator
	.venv/bin/uv pip install --quiet --python .venv 'transformers[serving]'
	.venv/bin/python -m pytest -q -m slow
	scripts/test-transformers $$(seq -f 5.%g 17 26)

# ARGS="--quick" or ARGS="--filter REGEX" measures less. The report goes to $(BUILD), and a full run
# also refreshes the plot in docs/. vLLM ships with tcmalloc, so every peer gets it.
bench:
	scripts/install-python $(BUILD)
	scripts/install-native-ggml $(BUILD)/native-ggml $(JOBS)
	scripts/install-vllm-kernel $(BUILD)/vllm
	@scripts/install-packages libtcmalloc-minimal4
	LD_PRELOAD=libtcmalloc_minimal.so.4 .venv/bin/python -m bench \
	  --ggml $(BUILD)/native-ggml/bin --vllm $(BUILD)/vllm --output $(BUILD) $(ARGS)

# It has a build directory of its own, because $(BUILD) is configured for another llama.cpp.
configure-llama:
	@scripts/install-packages $(TEST_PACKAGES)
	scripts/install-native-ggml $(BUILD)/native-ggml $(JOBS) $(LLAMA_PROGRAMS)
	cmake -S . -B $(LLAMA_BUILD) --log-level=WARNING -DGDNKIT_TOOLS=ON -DGDNKIT_TESTS=ON \
	  -DGDNKIT_CUDA=OFF -DGDNKIT_HIP=OFF -DGDNKIT_GGML_ROOT='$(abspath $(BUILD))/native-ggml' \
	  $(CMAKE_FLAGS)

# The llama.cpp tests on the current llama.cpp, which has more architectures than CI's.
test-llama: LLAMA_PROGRAMS = llama-perplexity llama-completion llama-server
test-llama: configure-llama
	cmake --build $(LLAMA_BUILD) --parallel $(JOBS) --target ggml_tests
	ctest --test-dir $(LLAMA_BUILD) --parallel $(JOBS) --output-on-failure --tests-regex '^ggml'

# ARGS="--models 0.8b 4b" adds the larger model, and ARGS="--help" lists the other options.
bench-llama: LLAMA_PROGRAMS = llama-bench llama-batched-bench
bench-llama: configure-llama
	cmake --build $(LLAMA_BUILD) --parallel $(JOBS) --target gdnkit_ggml_preload ggml_write_model
	python3 -m bench.llama --bin $(BUILD)/native-ggml/bin --output $(LLAMA_BUILD) \
	  --preload $(LLAMA_BUILD)/lib/libgdnkit_ggml_preload.so \
	  --writer $(LLAMA_BUILD)/bin/ggml_write_model $(ARGS)

install-vllm:
	@scripts/install-packages $(BUILD_PACKAGES)
	$(CONFIGURE)
	scripts/install-vllm $(BUILD) $(JOBS)

# The plug-in in the real engine, on loopback only. ARGS reach pytest.
test-vllm: install-vllm
	$(VLLM_PYTHON) -m pytest tests/vllm $(ARGS)

# ARGS="--help" lists the options. vLLM ships with tcmalloc.
bench-vllm: install-vllm
	LD_PRELOAD=libtcmalloc_minimal.so.4 $(VLLM_PYTHON) -m bench.vllm_engine $(ARGS)

# The checks of compiled GPU code, on the architectures that CI has no time for too.
gpu-code:
	@scripts/install-packages $(BUILD_PACKAGES)
	cmake -S . -B build-gpu/cuda --log-level=WARNING -DGDNKIT_CUDA=ON -DGDNKIT_HIP=OFF
	.ci/cuda build-gpu/cuda
	.ci/hip gfx90a gfx942 gfx1030 gfx1100 gfx1201

# For a machine with a GPU. Alone of these commands it installs nothing, so it needs no network.
# CONTRIBUTING.md explains the variables. The emulator is part of the everyday build.
gpu-check:
	scripts/gpu-check $(BUILD)$(if $(filter emulator,$(DEVICE)),,-gpu-check) $(JOBS) $(GPU_KIT) \
	  $(if $(STAGES),--stages $(STAGES)) $(if $(OUT),--out '$(OUT)') $(DEVICE:%=--device %) \
	  $(if $(TESTS),--tests '$(TESTS)') $(STAGE_SECONDS:%=--stage-seconds %)

# Copies the libraries that gpu-check needs into a directory that can be carried to such a machine.
gpu-kit:
	scripts/copy-packages $(GPU_KIT) $(KIT_PACKAGES)
	scripts/gpu-kit-wheels $(GPU_KIT) $(KIT_PYTHON)

clean:
	rm -rf $(BUILD)
