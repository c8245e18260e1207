"""The package's namespace is complete and lazy under every supported Python."""

import pytest

import yokecl as yk


def test_import_loads_no_dependency(python):
    loaded_modules = set(python("import sys, yokecl; print(*sys.modules)").split())
    assert "yokecl" in loaded_modules
    assert not {"numpy", "pyopencl", "clang", "platformdirs"} & loaded_modules


@pytest.mark.parametrize("name", yk.__all__)
def test_public_name_resolves(name):
    assert name in dir(yk)
    assert getattr(yk, name).__name__ == name


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="'yokecl' has no attribute 'Programme'"):
        _ = yk.Programme
