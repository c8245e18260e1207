"""Each physical device is in the default team once, and any can be selected."""

import dataclasses
import json
import shutil

import pytest

import yokecl as yk
from tests.conftest import real_devices

POCL = "Portable Computing Language"
needs_pocl = pytest.mark.skipif(
    not any(device.platform == POCL for device in real_devices()), reason="PoCL is not installed"
)


def test_one_cpu_under_several_runtimes_is_one_member():
    assert [device.kind for device in yk.devices()].count("cpu") == 1
    for listing in yk.survey():
        assert listing.default == (listing.device in yk.devices()) == (not listing.reason)


def test_selection(cpu, monkeypatch):
    assert yk.devices("all") == [each.device for each in yk.survey() if each.device]
    assert yk.devices(f"{cpu.index}, {cpu.index}") == [cpu, cpu]
    assert cpu in yk.devices(cpu.name[2:9].upper())
    monkeypatch.setenv("YOKECL_DEVICES", "all")
    assert yk.devices() == yk.devices("all")
    for select in ("no such thing", "99"):
        with pytest.raises(
            yk.DeviceError, match=f"no device matches '{select}'. The devices are 0:"
        ):
            yk.devices(select)


def test_a_device_is_immutable_and_variants_are_checked(cpu):
    variant = cpu.replace(transfer="staged", memory_limit=1e6, weight=2)
    assert (variant.transfer, variant.memory_limit, variant.weight) == ("staged", 10**6, 2)
    assert (cpu.transfer, cpu.weight) == ("shared", None) and variant.cl is cpu.cl
    assert json.loads(json.dumps(cpu.to_dict()))["alignment"] == cpu.cl.mem_base_addr_align // 8
    with pytest.raises(dataclasses.FrozenInstanceError):
        cpu.weight = 1
    for wrong in ({"transfer": "fast"}, {"weight": 0}, {"memory_limit": "1 GB"}):
        with pytest.raises(yk.ArgumentError, match=f"{next(iter(wrong))} must be"):
            cpu.replace(**wrong)


@needs_pocl
@pytest.mark.parametrize("listed", ["pthread pthread", "basic pthread"])
def test_two_devices_of_one_platform_stay_two_and_share_memory(python, listed):
    script = """
        import numpy as np, yokecl as yk
        from tests.kernels import SOURCE, integers, smooth
        one, other = yk.devices("pocl")
        grid, result = integers((300, 501)), np.empty((300, 501), np.int32)
        program = yk.Program(SOURCE, devices=[one.replace(weight=2), other.replace(weight=1)])
        report = program.smooth((501, 300), grid, result, 501, 300)
        assert np.array_equal(result, smooth(grid))
        now, later = yk.Resident(grid), yk.Resident(grid)
        program.smooth((501, 300), now, later, 501, 300)
        program.smooth((501, 300), later, now, 501, 300)
        assert np.array_equal(now.get(), smooth(result))
        print(one != other, report.bytes_copied, *(s.work_items // 501 for s in report.shares))
    """
    assert python(script, POCL_DEVICES=listed) == "True 0 200 100\n"


@needs_pocl
def test_a_platform_listed_twice_is_one_member(python, tmp_path):
    for name in ("one.icd", "two.icd"):
        shutil.copy("/etc/OpenCL/vendors/pocl.icd", tmp_path / name)
    script = "import yokecl as yk; print(len(yk.devices('all')))"
    assert python(script, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="") == "1\n"


def test_with_no_runtime_the_error_says_what_to_install_and_allocators_work(python, tmp_path):
    script = """
        import yokecl as yk
        assert yk.zeros(1 << 20).sum() == 0
        try:
            yk.devices()
        except yk.DeviceError as error:
            print(error)
    """
    message = python(script, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert "no working OpenCL device" in message and "pocl-opencl-icd" in message
