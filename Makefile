# `make compare` and `make test` do their own set-up: a virtual environment, with the extra that suits the driver.
PYTHON ?= python3
VENV ?= .venv

# The newest CUDA that the driver supports, or nothing without a driver.
DRIVER := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA[ A-Z]*Version: *\([0-9]*\).*/\1/p')
EXTRA ?= $(if $(filter 12,$(DRIVER)),cu12,cu13)
comma := ,
EXTRAS := $(EXTRA),test$(if $(DRIVER),$(comma)peers)
READY := $(VENV)/installed-$(EXTRA)
PYTEST := $(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal -p no:benchmark

.PHONY: compare test integration bench lint oldest

compare: $(READY)
	$(VENV)/bin/rawkern compare $(ARGS)

test: $(READY)
	$(PYTEST) $(ARGS)

integration: $(READY)
	$(VENV)/bin/python -m pip install --quiet --editable '.[dask,examples,integration]'
	$(PYTEST) tests/integration $(ARGS)

bench: $(READY)
	$(VENV)/bin/python -m pytest bench $(ARGS)

lint: $(READY)
	$(VENV)/bin/python -m pip install --quiet --editable '.[lint]'
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

# The oldest versions that pyproject.toml allows, beside dask-cuda, whose own pin chooses Dask.
# ONNX's tests are left out, as that package needs a newer ml_dtypes.
oldest:
	$(PYTHON) -m venv --clear $(VENV)-oldest
	grep -oE '"[A-Za-z0-9_-]+(\[[a-z0-9,]*\])?>=[0-9.]+' pyproject.toml | sed -E 's/"|\[.*\]//g; s/>=/==/' \
		| grep -vE '^(dask|setuptools|cuda-bindings==$(if $(filter cu12,$(EXTRA)),13,12))' > $(VENV)-oldest/floors.txt
	$(VENV)-oldest/bin/pip install --quiet --constraint $(VENV)-oldest/floors.txt dask-cuda einops scikit-learn xarray \
		--editable '.[$(EXTRA),test,dask,examples]'
	$(subst $(VENV),$(VENV)-oldest,$(PYTEST)) --ignore tests/integration/test_onnx.py -o 'norecursedirs=.*' $(ARGS)

# The two CuPy builds conflict, so a change of extra starts afresh.
$(READY): pyproject.toml
	$(PYTHON) -m venv $(if $(wildcard $(READY)),,--clear) $(VENV)
	$(VENV)/bin/python -m pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
