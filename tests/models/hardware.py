"""Modelled devices and platforms, with the attributes of PyOpenCL's."""

import dataclasses
from dataclasses import dataclass, field

import pyopencl as cl

MIB = 1 << 20


@dataclass(eq=False)
class DeviceModel:
    """By default, a coherent integrated GPU that works in host memory."""

    name: str = "Model GPU"
    type: int = cl.device_type.GPU
    version: str = "OpenCL 1.2 model"
    profile: str = "FULL_PROFILE"
    driver_version: str = "1.0"
    extensions: str = "cl_khr_byte_addressable_store"
    available: bool = True
    compiler_available: bool = True
    host_unified_memory: bool = True
    address_bits: int = 64
    single_fp_config: int = cl.device_fp_config.ROUND_TO_NEAREST | cl.device_fp_config.FMA
    max_compute_units: int = 1
    mem_base_addr_align: int = 1024
    global_mem_cacheline_size: int = 64
    global_mem_size: int = 1024 * MIB
    max_mem_alloc_size: int = 256 * MIB
    max_constant_buffer_size: int = 64 << 10
    local_mem_size: int = 32 << 10
    max_work_group_size: int = 256
    max_work_item_sizes: tuple = (256, 256, 256)
    image_support: bool = True
    image2d_max_width: int = 8192
    image2d_max_height: int = 8192
    image3d_max_width: int = 2048
    image3d_max_height: int = 2048
    image3d_max_depth: int = 2048
    platform: "PlatformModel" = field(default=None, repr=False)

    private_copy: bool = False
    """USE_HOST_PTR objects live in a copy, which is synced at map and unmap."""
    write_back: int = 1
    """A kernel that changes one byte writes back this many, as they were when it began."""
    builds: bool = True
    free_memory: int | None = None
    """Allocations past this fail, whatever `global_mem_size` says."""
    lazy: str | None = None
    """Where such an allocation fails if not at once: at its first "enqueue", or at the "wait"."""
    seconds_per_item: float = 0.0
    """On the machine's clock."""

    @property
    def embedded(self):
        return self.profile == "EMBEDDED_PROFILE"

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


class PlatformModel:
    """One driver."""

    def __init__(self, *devices, name="Model platform"):
        self.name, self.version, self.devices = name, devices[0].version, devices
        for device in devices:
            device.platform = self

    def get_devices(self):
        return list(self.devices)


def integrated_pair(**changes):
    """Two coherent devices on one memory."""
    return PlatformModel(DeviceModel("First", **changes), DeviceModel("Second", **changes))


def host_processor(**changes):
    """A CPU runtime."""
    return PlatformModel(DeviceModel("Model CPU", cl.device_type.CPU, **changes), name="CPU model")


def incoherent_pair(**changes):
    """Two devices on one memory that write back whole cache lines, and differ in alignment."""
    first = DeviceModel("Incoherent 1024", write_back=64, **changes)
    return PlatformModel(first, first.but(name="Incoherent 2048", mem_base_addr_align=2048))


def secretly_copying(**changes):
    """Reports unified memory, but keeps a private copy of what it is given."""
    return PlatformModel(DeviceModel("Secret copier", private_copy=True, **changes))


def odroid_xu4(**changes):
    """A Mali-T628 MP6: two incoherent devices with one name, of which only imports do not copy."""
    large = DeviceModel(
        "Mali-T628",
        extensions="cl_khr_byte_addressable_store cl_arm_import_memory cl_arm_import_memory_host",
        address_bits=32,
        max_compute_units=4,
        private_copy=True,
        write_back=64,
        seconds_per_item=2e-6,
    ).but(**changes)
    small = large.but(max_compute_units=2, seconds_per_item=2 * large.seconds_per_item)
    return PlatformModel(large, small, name="ARM Platform")


def embedded(**changes):
    """Like an i.MX6's GC2000: OpenCL 1.1, no 64-bit integers, and small limits."""
    device = DeviceModel(
        "Embedded GPU",
        version="OpenCL 1.1 model",
        profile="EMBEDDED_PROFILE",
        address_bits=32,
        mem_base_addr_align=512,
        global_mem_size=64 * MIB,
        max_mem_alloc_size=16 * MIB,
        max_constant_buffer_size=1024,
        local_mem_size=1024,
        max_work_group_size=64,
        max_work_item_sizes=(64, 64, 64),
        image2d_max_width=1024,
        image2d_max_height=1024,
        image3d_max_width=0,
        image3d_max_height=0,
        image3d_max_depth=0,
        private_copy=True,
    )
    return PlatformModel(device.but(**changes), name="Embedded model")


def discrete(**changes):
    """A GPU with its own memory, across a bus."""
    device = DeviceModel(
        "Discrete GPU",
        host_unified_memory=False,
        private_copy=True,
        mem_base_addr_align=4096,
        global_mem_cacheline_size=128,
    )
    return PlatformModel(device.but(**changes), name="Discrete model")


def unable_to_build():
    """Listed and available, but its compiler refuses everything."""
    return PlatformModel(DeviceModel("Broken GPU", builds=False), name="Broken model")
