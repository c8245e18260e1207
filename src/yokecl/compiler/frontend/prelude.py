"""The types and macros that every OpenCL C compiler supplies, and libclang's command line."""

import functools
import math
from collections.abc import Mapping

from yokecl.compiler.frontend import clang
from yokecl.compiler.ir.constants import CHANNEL_VALUES, FENCE_BITS, SAMPLER_BITS

type DeviceMacros = Mapping[str, int | str | None]
"""What names expand to in a device's compiler; None for one that is not a macro there."""

HEADER = "/yokecl/prelude.h"
_SCALARS = ("char", "uchar", "short", "ushort", "int", "uint", "long", "ulong", "float", "double")
_LANES = (2, 3, 4, 8, 16)

_KEYWORD_FEATURES = (
    "__opencl_c_generic_address_space",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_pipes",
    "__opencl_c_device_enqueue",
)
"""The optional features of OpenCL C 3.0 that change the grammar, and not only the built-ins."""
_CORE_2_FEATURES = (
    *_KEYWORD_FEATURES,
    *(f"__opencl_c_atomic_order_{order}" for order in ("acq_rel", "seq_cst")),
    *(f"__opencl_c_atomic_scope_{scope}" for scope in ("device", "all_devices")),
    "__opencl_c_images",
    "__opencl_c_read_write_images",
    "__opencl_c_work_group_collective_functions",
)
_SUB_GROUP_EXTENSIONS = """extended_types non_uniform_vote ballot non_uniform_arithmetic shuffle
    shuffle_relative clustered_reduce rotate"""
LANGUAGE_MACROS = frozenset(
    {
        "__OPENCL_C_VERSION__",
        *_CORE_2_FEATURES,
        *(f"cl_khr_subgroup_{name}" for name in _SUB_GROUP_EXTENSIONS.split()),
        *(f"__opencl_c_integer_dot_product_input_4x8bit{suffix}" for suffix in ("", "_packed")),
        "__opencl_c_subgroups",
        "cl_khr_subgroups",
        "cl_intel_subgroups",
        "cl_ext_float_atomics",
        "cl_khr_extended_bit_ops",
        "cl_khr_integer_dot_product",
    }
)
"""The macros that tell which version and optional features of OpenCL C a compiler accepts."""

_MATH = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
_FLOAT_LIMITS = "DIG MANT_DIG MAX_10_EXP MAX_EXP MIN_10_EXP MIN_EXP MAX MIN EPSILON"
_HALF_LIMITS = 3, 11, 4, 16, "(-4)", "(-13)", "0x1.ffcp15h", "0x1p-14h", "0x1p-10h"
_ENQUEUE_CONSTANTS = {
    **{f"CL_{name}": i for i, name in enumerate(("COMPLETE", "RUNNING", "SUBMITTED", "QUEUED"))},
    "CLK_ENQUEUE_FLAGS_NO_WAIT": 0,
    "CLK_ENQUEUE_FLAGS_WAIT_KERNEL": 1,
    "CLK_ENQUEUE_FLAGS_WAIT_WORK_GROUP": 2,
    "CLK_PROFILING_COMMAND_EXEC_TIME": 1,
    "CLK_SUCCESS": 0,
    "CLK_OUT_OF_RESOURCES": "(-5)",
    "CLK_INVALID_ARG_SIZE": "(-51)",
    "CLK_INVALID_EVENT_WAIT_LIST": "(-57)",
    "CLK_EVENT_ALLOCATION_FAILURE": "(-100)",
    "CLK_ENQUEUE_FAILURE": "(-101)",
    "CLK_INVALID_QUEUE": "(-102)",
    "CLK_INVALID_NDRANGE": "(-160)",
    "CLK_DEVICE_QUEUE_FULL": "(-161)",
    "CLK_NULL_QUEUE": 0,
    "CLK_NULL_EVENT": "__builtin_astype(__SIZE_MAX__, clk_event_t)",
    "CLK_NULL_RESERVE_ID": "__builtin_astype(__SIZE_MAX__, reserve_id_t)",
}

_CONSTANTS: dict[str, object] = {
    **SAMPLER_BITS,
    **{f"M_{name}": value for name, value in _MATH.items()},
    **{f"M_{name}_F": f"{value}f" for name, value in _MATH.items()},
    **{f"{t}_{name}": f"__{t}_{name}__" for t in ("FLT", "DBL") for name in _FLOAT_LIMITS.split()},
    **CHANNEL_VALUES,
    **{f"M_{name}_H": f"{value}h" for name, value in _MATH.items()},
    **{f"HALF_{n}": v for n, v in zip(_FLOAT_LIMITS.split(), _HALF_LIMITS, strict=True)},
    **{f"{type_name}_RADIX": 2 for type_name in ("FLT", "DBL", "HALF")},
    **_ENQUEUE_CONSTANTS,
    "ATOMIC_FLAG_INIT": 0,
    **FENCE_BITS,
    "NULL": "((void *)0)",
    "MAXFLOAT": "__FLT_MAX__",
    "HUGE_VALF": "__builtin_huge_valf()",
    "HUGE_VAL": "__builtin_huge_val()",
    "INFINITY": "__builtin_inff()",
    "NAN": "__builtin_astype(0x7fffffff, float)",
    "CHAR_BIT": 8,
    "CHAR_MAX": 127,
    "CHAR_MIN": "(-128)",
    "SCHAR_MAX": 127,
    "SCHAR_MIN": "(-128)",
    "UCHAR_MAX": 255,
    "SHRT_MAX": 32767,
    "SHRT_MIN": "(-32768)",
    "USHRT_MAX": 65535,
    "INT_MAX": 2147483647,
    "INT_MIN": "(-2147483647 - 1)",
    "UINT_MAX": "0xffffffffU",
    "LONG_MAX": "0x7fffffffffffffffL",
    "LONG_MIN": "(-0x7fffffffffffffffL - 1)",
    "ULONG_MAX": "0xffffffffffffffffUL",
}

_DECLARATIONS = """#pragma clang system_header
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef uint cl_mem_fence_flags;
typedef enum memory_scope {
    memory_scope_work_item, memory_scope_work_group, memory_scope_device,
    memory_scope_all_svm_devices, memory_scope_sub_group,
    memory_scope_all_devices = memory_scope_all_svm_devices
} memory_scope;
typedef enum memory_order {
    memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel,
    memory_order_seq_cst
} memory_order;
int printf(constant const char *format, ...);
#define __kernel_exec(n, t) __kernel
#define kernel_exec(n, t) __kernel
#define ATOMIC_VAR_INIT(value) (value)
#if __OPENCL_C_VERSION__ >= 200
typedef int kernel_enqueue_flags_t;
typedef int clk_profiling_info;
typedef struct { uint dimensions; size_t offset[3], global_size[3], local_size[3]; } ndrange_t;
#endif
"""

# clang declares a built-in function only if the macro that it ties the function to is defined.
_BUILTIN_SWITCHES = """
#ifndef __opencl_c_generic_address_space
#define __opencl_c_named_address_space_builtins 1
#endif
#if defined(cl_khr_subgroups) || defined(cl_intel_subgroups) || defined(__opencl_c_subgroups)
#define __opencl_subgroup_builtins 1
#endif
"""
_FLOAT_ATOMIC_FEATURES = [
    f"__opencl_c_ext_fp{bits}_{space}_atomic_{operation}"
    for bits in (32, 64)
    for space in ("global", "local")
    for operation in ("add", "min_max")
]


@functools.cache
def _format_types() -> str:
    lines = []
    for scalar in (*_SCALARS, "half"):
        lines += [
            f"typedef {scalar} {scalar}{n} __attribute__((ext_vector_type({n})));" for n in _LANES
        ]
        lines += [
            f"#define as_{scalar}{n}(x) __builtin_astype((x), {scalar}{n})" for n in ("", *_LANES)
        ]
    for name in ("size_t", "ptrdiff_t", "intptr_t", "uintptr_t"):
        lines.append(f"#define as_{name}(x) __builtin_astype((x), {name})")
    return "\n".join(lines)


@functools.cache
def _format_intel_sub_group_functions() -> str:
    """The shuffles and buffer block accesses of `cl_intel_subgroups`, which clang lacks."""
    vectors = [f"{scalar}{n}" for scalar in ("int", "uint", "float") for n in ("", *_LANES)]
    prototypes = []
    for name in (*vectors, "long", "ulong", "double"):
        prototypes += [f"{name} intel_sub_group_shuffle{s}({name}, uint)" for s in ("", "_xor")]
        prototypes += [
            f"{name} intel_sub_group_shuffle_{s}({name}, {name}, uint)" for s in ("up", "down")
        ]
    for n in ("", 2, 4, 8):
        prototypes.append(f"uint{n} intel_sub_group_block_read{n}(const global uint *)")
        prototypes.append(f"void intel_sub_group_block_write{n}(global uint *, uint{n})")
    return "\n".join(f"__attribute__((overloadable)) {prototype};" for prototype in prototypes)


def get_language_version(options: tuple[str, ...], macros: DeviceMacros) -> int:
    """120, 200 or 300: the version of OpenCL C that libclang parses for a device."""
    requested = [option[10:] for option in options if option.startswith("-cl-std=CL")]
    major = str(macros.get("__OPENCL_C_VERSION__") or (requested or ["1"])[-1])[:1]
    return {"2": 200, "3": 300}.get(major, 120)


def translate(
    source: bytes, options: tuple[str, ...], macros: DeviceMacros, address_bits: int
) -> clang.ClangUnit:
    """Parse a self-contained `source` as the compiler of a device with these `macros` would."""
    version = get_language_version(options, macros)
    arguments = ["-x", "cl", f"-cl-std=CL{version / 100}", "-cl-no-stdinc"]
    arguments += ["-target", "spir64" if address_bits == 64 else "spir", "-w", "-nostdinc"]
    arguments += ["-Xclang", "-fdeclare-opencl-builtins", "-fno-spell-checking"]
    arguments += ["-include", HEADER]
    if "-cl-single-precision-constant" in options:
        arguments.append("-cl-single-precision-constant")
    missing = [name for name in _KEYWORD_FEATURES if macros.get(name, 1) is None]
    if version == 300 and missing:
        arguments += ["-Xclang", "-cl-ext=" + ",".join(f"-{name}" for name in missing)]

    definitions: dict[str, object] = {"__OPENCL_VERSION__": 120, **_CONSTANTS}
    if version >= 200:
        definitions |= dict.fromkeys(_CORE_2_FEATURES, 1)
        if macros.get("cl_ext_float_atomics"):  # Intel's CPU runtime omits the feature macros.
            definitions |= dict.fromkeys(_FLOAT_ATOMIC_FEATURES, 1)
    for name, value in macros.items():
        # A standard constant keeps our definition, since the driver's may use its private names.
        if "(" not in name and (value is None or name not in _CONSTANTS):
            # PoCL defines each built-in function as a macro for a private name.
            definitions[name] = name if value == f"_cl_{name}" else value
    lines = [_DECLARATIONS, _format_types()]
    if macros.get("cl_intel_subgroups"):
        lines.append(_format_intel_sub_group_functions())
    for name, definition in definitions.items():
        lines.append(f"#undef {name}")
        if definition is not None:
            lines.append(f"#define {name} {definition}")
    lines.append(_BUILTIN_SWITCHES)
    return clang.translate(source, arguments, {HEADER: "\n".join(lines)})
