"""The shell parser scopes variables and the working directory as a shell does."""

import os
import sys

import pytest

from traces_core.toolkit.shell_parser import ShellAnalyzer


@pytest.mark.parametrize(
    ("command_line", "expected_path"),
    [
        ("PATH=/nonexistent true; python3 hook.py", "hook.py"),
        ("sh -c 'cd nested'; python3 ./hook.py", "hook.py"),
        ("env -C nested python3 ./hook.py", "nested/hook.py"),
        ("cd nested; python3 -X utf8 hook.py", "nested/hook.py"),
        ("(cd nested && python3 hook.py)", "nested/hook.py"),
        ("(cd nested);python3 hook.py", "hook.py"),
        ("(cd nested; (cd ..; true); python3 hook.py)", "nested/hook.py"),
        ("((cd nested) && PATH=/nonexistent); python3 hook.py", "hook.py"),
        ("cd nested; case a in a) python3 hook.py;; esac", "nested/hook.py"),
    ],
)
def test_script_is_resolved_without_false_error(tmp_path, command_line, expected_path):
    (tmp_path / "nested").mkdir()
    (tmp_path / expected_path).touch()
    variables = {"PATH": f"{os.path.dirname(sys.executable)}:{os.defpath}"}
    analyzer = ShellAnalyzer(variables, str(tmp_path), scripts_directory="/nonexistent")
    (invocation,) = analyzer.find_invocations(command_line, "hook.py")
    assert invocation.errors == []
    assert os.path.samefile(invocation.script_path, tmp_path / expected_path)


def test_scripts_that_name_each_other_as_interpreter_give_an_error(tmp_path):
    for name, interpreter in (("hook.py", "other"), ("other", "hook.py")):
        (tmp_path / name).write_text(f"#!{tmp_path / interpreter}\n")
        (tmp_path / name).chmod(0o755)
    analyzer = ShellAnalyzer({}, str(tmp_path), scripts_directory="/nonexistent")
    (invocation,) = analyzer.find_invocations("./hook.py", "hook.py")
    assert invocation.errors == ["other has a shebang loop"]
