import pytest
from hypothesis import given
from hypothesis import strategies as st

from traces_core.render.terminal import FILE_PATH, TerminalWriter, measure_width, wrap_text

CHARACTERS = st.characters(exclude_characters="/") | st.sampled_from(" 修🚀\x1b\n\u202e\x9b\u0301")
TEXT = st.text(CHARACTERS, max_size=150)  # without paths, which may exceed the width


@given(st.integers(1, 120), TEXT, TEXT, TEXT)
def test_terminal_writer_limits_width_and_escapes_control_characters(width, first, second, third):
    writer = TerminalWriter(width, False, None, 0)
    writer.write_paragraph(first, second)
    writer.write_line(first, second)
    writer.write_fields([(third, first)])
    writer.write_table(
        ["a", "b", "c"], [[first, second, third], [third, first, second]], right_aligned_columns=[1]
    )
    for line in str(writer).split("\n"):
        assert measure_width(line) <= writer.width
        assert not {"\x1b", "\x9b", "\u202e", "\r"} & set(line)


@given(st.integers(2, 40), TEXT)
def test_wrap_drops_only_spaces(width, text):
    assert "".join(wrap_text(text, width)).replace(" ", "") == text.replace(" ", "")


@given(st.integers(2, 40), st.text(" /a修", max_size=80))
def test_wrap_exceeds_width_only_for_a_path(width, text):
    lines = wrap_text(text, width, keep_paths=True)
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(measure_width(line) <= width or FILE_PATH.fullmatch(line) for line in lines)


@pytest.mark.parametrize("path", ["/home/ada/shop/a.py", "~/My Files/shop/a.py", "src/shop/a.py"])
def test_wrap_keeps_path_on_one_line(path):
    assert wrap_text(f"see {path} for more", 12, keep_paths=True) == ["see", path, "for more"]
    assert wrap_text(path, 12, keep_paths=True) == [path]


def test_wrap_splits_between_listed_paths():
    assert wrap_text("src/a.py, src/b.py", 12, keep_paths=True) == ["src/a.py,", "src/b.py"]


def test_table_aligns_wide_characters():
    writer = TerminalWriter(0, False, None, 0)
    writer.write_table([], [["修复", "x"], ["abc", "y"]])
    assert str(writer) == "修复  x\nabc   y\n"
