import pytest

import yokecl as yk
from yokecl.files.source import read_source

SOURCE = "// Größe, café\nkernel void f() {}\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_line_endings_and_byte_order_mark_are_normalized(tmp_path, encoding, newline):
    path = tmp_path / "k.cl"
    path.write_text(SOURCE, encoding=encoding, newline=newline)
    assert read_source(path) == SOURCE


@pytest.mark.parametrize(
    ("encoding", "comment", "location"),
    [
        ("shift_jis", "表", "k.cl:3: byte 0x95"),
        ("cp1252", "é", "k.cl:3: byte 0xE9"),
        ("utf-16", "", "k.cl:1: byte 0xFF"),
        ("utf-16-le", "", "k.cl contains NUL"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_other_encodings_are_refused(tmp_path, encoding, comment, location, newline):
    path = tmp_path / "k.cl"
    source = f"kernel void f(global int *a) {{\n    a[0] = 1;\n// {comment}\n    a[0] = 2;\n}}"
    path.write_text(source, encoding=encoding, newline=newline)
    with pytest.raises(yk.BuildError, match=f"{location}.*save the file as UTF-8"):
        yk.Program.from_file(path)
