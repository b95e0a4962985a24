import ast
from pathlib import Path

import pytest

import cdms_jax

PACKAGE = Path(cdms_jax.__file__).parent
# A layer imports only from those before it.
LAYERS = ["version", "errors", "settings", "progress", "recording", "threads", "detector", "features", "flags"]
LAYERS += ["io", "runtime", "pulses", "table", "extraction"]
LAYERS += ["simulation", "selection", "models", "evaluation", "inference", "report", "paper"]
LAYERS += ["workflows", "cli", "__init__", "__main__"]
ONLY_IN = {
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "rich": {"cli"},
    "matplotlib": {"report", "paper"},
    "pickle": set(),
    "dspeed": set(),
    "qetpy": set(),
}
NEVER_IN = {
    "jax": {"io", "selection", "report"},
    "pandas": {"pulses", "models"},
    "cdms_jax.simulation": {"selection", "table", "models", "evaluation", "inference", "report"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_flow_one_way(layer):
    paths = [path for path in PACKAGE.rglob("*.py") if path.relative_to(PACKAGE).parts[0].removesuffix(".py") == layer]
    assert paths
    for path in paths:
        for name in imports_of(path):
            top, second, *_ = [*name.split("."), ""]
            assert top != "cdms_jax" or LAYERS.index(second) <= LAYERS.index(layer), (path, name)
            assert layer in ONLY_IN.get(top, {layer}), (path, name)
            assert layer not in NEVER_IN.get(top, set()) | NEVER_IN.get(f"{top}.{second}", set()), (path, name)


def test_every_part_has_a_layer():
    assert {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")} == set(LAYERS)


def test_every_public_name_loads():
    assert all(getattr(cdms_jax, name) is not None for name in cdms_jax.__all__)
