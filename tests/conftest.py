"""Settings that all tests share."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# Set before any test imports tenzr or JAX, and inherited by the processes that tests start.
_cache = tempfile.TemporaryDirectory(prefix="tenzr-test-cache-")
os.environ["TENZR_CACHE_DIR"] = _cache.name
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ.setdefault("MPLBACKEND", "agg")
os.environ.setdefault("TENZR_VERIFY", "1")

_COMMON = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=50, derandomize=True, **_COMMON)
settings.register_profile("long", max_examples=5000, derandomize=False, **_COMMON)
settings.load_profile("quick")  # `pytest --hypothesis-profile long` overrides it.


def pytest_collection_modifyitems(items):
    """Where AVX2 is the widest instruction set, running tests again with it would only repeat them."""
    if "avx512f" not in Path("/proc/cpuinfo").read_text() and "TENZR_SIMD" not in os.environ:
        for item in items:
            if item.name.endswith("instruction_sets[avx2]"):
                item.add_marker(pytest.mark.skip(reason="all other tests have used this instruction set"))


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
