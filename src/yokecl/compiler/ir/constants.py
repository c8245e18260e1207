"""The numbers that stand for OpenCL C's enumerators in the IR. A driver may use others."""

SAMPLER_BITS = {
    "CLK_NORMALIZED_COORDS_FALSE": 0,
    "CLK_NORMALIZED_COORDS_TRUE": 1,
    "CLK_ADDRESS_NONE": 0,
    "CLK_ADDRESS_CLAMP_TO_EDGE": 2,
    "CLK_ADDRESS_CLAMP": 4,
    "CLK_ADDRESS_REPEAT": 6,
    "CLK_ADDRESS_MIRRORED_REPEAT": 8,
    "CLK_FILTER_NEAREST": 0x10,
    "CLK_FILTER_LINEAR": 0x20,
}
SAMPLER_FIELDS = {"CLK_NORMALIZED": 0x1, "CLK_ADDRESS": 0xE, "CLK_FILTER": 0x30}
"""By the prefix of its enumerators, the mask of each field of a sampler."""
_CHANNEL_ORDERS = """R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx DEPTH
    DEPTH_STENCIL sRGB sRGBx sRGBA sBGRA ABGR"""
_CHANNEL_TYPES = """SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16 UNORM_SHORT_565 UNORM_SHORT_555
    UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8 UNSIGNED_INT16
    UNSIGNED_INT32 HALF_FLOAT FLOAT UNORM_INT24 UNORM_INT_101010_2"""
CHANNEL_VALUES = {
    **{f"CLK_{name}": 0x10B0 + i for i, name in enumerate(_CHANNEL_ORDERS.split())},
    **{f"CLK_{name}": 0x10D0 + i for i, name in enumerate(_CHANNEL_TYPES.split())},
}
FENCE_BITS = {"CLK_LOCAL_MEM_FENCE": 1, "CLK_GLOBAL_MEM_FENCE": 2, "CLK_IMAGE_MEM_FENCE": 4}
MEMORY_ORDERS = {
    "memory_order_relaxed": 0,
    "memory_order_acquire": 2,
    "memory_order_release": 3,
    "memory_order_acq_rel": 4,
    "memory_order_seq_cst": 5,
}
MEMORY_SCOPES = {
    "memory_scope_work_item": 0,
    "memory_scope_work_group": 1,
    "memory_scope_device": 2,
    "memory_scope_all_svm_devices": 3,
    "memory_scope_sub_group": 4,
}
