"""Headers, options and compiler queries: the analysis and the device compile one fixed text."""

import pickle
import shutil

import numpy as np
import pyopencl as cl
import pytest

import yokecl as yk
from yokecl.compiler.frontend.unit import parse

FILL = "kernel void fill(global int *a) { a[get_global_id(0)] = VALUE; }\n"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def create_pair(device):
    return [device.replace(weight=1, transfer="staged")] * 2


def run_fill(kernel, size=64):
    """The one value that a split launch wrote everywhere."""
    values = np.zeros(size, np.int32)
    report = kernel(size, values)
    assert report.split, report.reason
    (value,) = set(values.tolist())
    return value


def test_a_program_and_its_pickles_keep_the_headers_that_it_was_made_with(runtime, tmp_path):
    directory = tmp_path / "kernels -copy"
    write_files(directory, {"fill.cl": f'#include "value.h"\n{FILL}', "value.h": "#define VALUE 1"})
    program = yk.Program.from_file(directory / "fill.cl", devices=create_pair(runtime))
    write_files(directory, {"value.h": "#define VALUE 2"})
    assert run_fill(program.fill) == 1
    shutil.rmtree(directory)
    assert run_fill(pickle.loads(pickle.dumps(program)).fill, 128) == 1
    assert run_fill(pickle.loads(pickle.dumps(program.fill)), 256) == 1


def test_a_pickle_holds_the_headers_that_another_device_would_include(python, tmp_path):
    source = '#if __OPENCL_VERSION__ > 120\n#include "new.h"\n#else\n#include "old.h"\n#endif\n'
    files = {"fill.cl": source + FILL, "new.h": "#define VALUE 1", "old.h": "#define VALUE 2"}
    write_files(tmp_path / "kernels", files)
    simulators = [device for device in yk.devices("all") if device.simulated]
    if not simulators:
        pytest.skip("Oclgrind is not installed")
    pickled = pickle.dumps(yk.Program.from_file(tmp_path / "kernels" / "fill.cl"))
    shutil.rmtree(tmp_path / "kernels")
    script = f"""
        import pickle, numpy as np
        values = np.zeros(4, np.int32)
        pickle.loads({pickled!r}).fill(4, values)
        print(*values)
    """
    assert python(script, YOKECL_DEVICES=str(simulators[0].index)).split() == ["2"] * 4


def test_the_header_beside_the_includer_wins(runtime, tmp_path, monkeypatch):
    files = {
        "kernels/fill.cl": f'#include "a.h"\n#include "lib/b.h"\n{FILL}',
        "kernels/a.h": "#define A 1",
        "kernels/lib/b.h": '#include "a.h"\n#define VALUE (A + B)',
        "kernels/lib/a.h": "#define B 20",
        "a.h": "#error the working directory",
        "other/a.h": "#error an -I directory",
    }
    write_files(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    program = yk.Program.from_file(
        "kernels/fill.cl", options="-Iother", devices=create_pair(runtime)
    )
    assert run_fill(program.fill) == 21


INCLUDE_CASES = {
    "pragma once": {
        "main.cl": '#include "a.h"\n#include "lib/../a.h"\n#include "lib/b.h"',
        "a.h": '#pragma once\n#include "lib/b.h"\nenum { VALUE = 7 };',
        "lib/b.h": '#pragma once\n#include "../a.h"\nenum { OTHER };',
    },
    "guards": {
        "main.cl": '#include "a.h"\n#include "a.h"\n#undef A_H\n#define N VALUE\n#include "a.h"',
        "a.h": '#ifndef A_H\n#define A_H\n#include "a.h"\nenum { N = 7 };\n#endif',
    },
    "computed": {
        "main.cl": "#define QUOTE(x) #x\n#define NAME(x) QUOTE(x.h)\n#include NAME(a)",
        "a.h": "#ifdef __OPENCL_VERSION__\n#define B <b.h>\n#include B\n#endif",
        "b.h": "#if __OPENCL_VERSION__ > 120\n#define VALUE 7\n#endif",
    },
    "recursive": {
        "main.cl": "#ifndef VALUE\n#define VALUE 7\n#include __FILE__\n"
        "#undef fill\n#else\n#define fill inner\n#endif",
    },
    "inactive": {"main.cl": '#if 0\n#include "absent.h"\n#endif\n#define VALUE 7'},
    "line numbers": {
        "main.cl": '#include \\\n "a.h" /* a\ncomment */\n\nenum { VALUE = __LINE__ + A };',
        "a.h": "\nenum { A = __LINE__ }; // no newline \\",
    },
    "has_include": {
        "main.cl": '#define B "b.h"\n#if !defined(__has_include) || __has_include(<absent.h>)\n'
        '#elif __has_include("a.h") && __has_include(B)\n#include "a.h"\n#endif',
        "a.h": "#define VALUE 7",
        "b.h": "",
    },
}


@pytest.mark.parametrize("case", INCLUDE_CASES)
def test_includes_follow_the_preprocessor(cpu, tmp_path, case):
    files = INCLUDE_CASES[case]
    write_files(tmp_path, files | {"main.cl": f"{files['main.cl']}\n{FILL}"})
    assert run_fill(yk.Program.from_file(tmp_path / "main.cl", devices=create_pair(cpu)).fill) == 7


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.h": "\n\nint f(void) { return missing; }"}, r"a\.h:3:\d+.*missing"),
        ({"a.h": "\n" * 9}, r"main\.cl:3:\d+.*VALUE"),
        ({}, r"main\.cl:2:.*'a\.h' file not found"),
        ({"a.h": '#include "a.h"'}, "include guards"),
    ],
)
def test_errors_name_the_users_file_and_line(runtime, tmp_path, files, message):
    write_files(tmp_path, {"main.cl": f'\n#include "a.h"\n{FILL}', **files})
    with pytest.raises(yk.BuildError, match=message):
        yk.Program.from_file(tmp_path / "main.cl", options="-DUNUSED", devices=runtime)


def test_the_reason_for_not_splitting_quotes_the_line_of_a_header(cpu, tmp_path):
    kernel = "kernel void {}(global int *a) {{\n a[a[get_global_id(0)]] = 0;\n}}\n"
    files = {
        "a.h": "\n\n" + kernel.format("inner"),
        "k.cl": '#include "a.h"\n' + kernel.format("k"),
    }
    write_files(tmp_path, files)
    program = yk.Program.from_file(tmp_path / "k.cl", options="-DN=1", devices=create_pair(cpu))
    values = np.zeros(64, np.int32)
    assert f"line 4 of {tmp_path / 'a.h'}: a[a[" in program.inner(64, values).reason
    assert "line 3: a[a[" in program.k(64, values).reason


@pytest.mark.parametrize(
    "condition",
    [
        "__has_builtin(__builtin_nondeterministic_value)",
        "HAS(__builtin_clz) && __has_attribute(aligned)",
        "__has_attribute(nouwtable) || __has_extension(c_fixed_enum)",
        "__is_target_arch(spir64)",
        "EXTENSION(fp16)",
    ],
)
@pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")
def test_compiler_queries_have_the_drivers_answers(runtime, condition):
    source = f"""#define HAS(name) __has_builtin(name)
    #define EXTENSION(name) cl_khr_##name
    kernel void fill(global int *a) {{
    #if {condition}
        a[get_global_id(0)] = 1;
    #else
        a[63 - get_global_id(0)] = 2;
    #endif
    }}"""
    context = cl.Context([runtime.cl])
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 256)
    cl.Program(context, source).build().fill(queue, (64,), None, buffer)
    expected = np.zeros(1, np.int32)
    cl.enqueue_copy(queue, expected, buffer)
    assert run_fill(yk.Program(source, devices=create_pair(runtime)).fill) == expected[0]


@pytest.mark.parametrize(
    "options",
    [
        ["-I", '"{directory}"', "-D", 'GAIN="(3 + 4)"'],
        ["-I{directory}", "-DGAIN=3 + 4"],
        ["-I", "{directory}", '-D "GAIN=9 -2" -cl-mad-enable'],
        ['-I "{directory}" -DGAIN=1 -UGAIN -DGAIN=sizeof(\\"a -Dbc\\")'],
        "-I '{directory}' -D GAIN='sizeof(\"a -Dbc\")'",
    ],
)
def test_options_may_hold_quotes_and_spaces(runtime, tmp_path, options):
    directory = tmp_path / "my kernels -Draft"
    write_files(directory, {"value.h": "#define VALUE GAIN"})
    if isinstance(options, str):
        options = options.format(directory=directory)
    else:
        options = [option.format(directory=directory) for option in options]
    program = yk.Program(
        f"#include <value.h>\n{FILL}", options=options, devices=create_pair(runtime)
    )
    assert run_fill(program.fill) == 7


def test_predefined_macros_outside_conditions_have_the_devices_values(runtime):
    source = """kernel void fill(global int *a) {
        a[get_global_id(0) + sizeof(__VERSION__) + sizeof(__FILE__)] = 1;
    }"""
    expected, values = np.zeros((2, 512), np.int32)
    yk.Program(source, devices=runtime).fill(64, expected)
    assert yk.Program(source, devices=create_pair(runtime)).fill(64, values).split
    assert expected.sum() == 64 and np.array_equal(values, expected)


def test_a_definition_without_a_name_is_refused(cpu):
    with pytest.raises(yk.ArgumentError, match="'-D=3' does not start with a macro name"):
        yk.Program(FILL, options=["-D", "=3"], devices=cpu)


def test_pyopencls_headers_need_no_option(runtime):
    source = """#include <pyopencl-complex.h>
    #include <pyopencl-random123/philox.cl>
    kernel void square(global cfloat_t *z) {
        z[get_global_id(0)] = cfloat_mul(z[get_global_id(0)], z[get_global_id(0)]);
    }"""
    values = (np.arange(64) + 2j).astype(np.complex64)
    expected = values * values
    assert yk.Program(source, devices=create_pair(runtime)).square(64, values).split
    assert np.array_equal(values, expected)


def test_a_log_that_ignores_line_directives_is_corrected(tmp_path):
    write_files(tmp_path, {"a.h": "\n\nint f(void) { return missing; }"})
    unit = parse('\n#include "a.h"\nint last;', ("-DUNUSED", f"-I{tmp_path}"), name="main.cl")
    lines = unit.source.splitlines()
    log = "\n".join(f"main.cl:{n}:1:" for n, text in enumerate(lines, 1) if "int " in text)
    header, main = unit.correct_log(log).splitlines()
    assert header.endswith("a.h:3:1:") and main == "main.cl:3:1:"
