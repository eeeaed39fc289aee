"""Service files that are invalid, cannot be deleted, or have two paths."""

import plistlib
import sys
from pathlib import Path

import pytest

from traces_core.config.service_files import get_launch_agent_path, read_service_command


@pytest.fixture
def unit_path(sandbox, linux):
    sandbox.create_script("systemctl", "true")
    path = sandbox.home / ".config/systemd/user/route-traces.service"
    path.parent.mkdir(parents=True)
    return path


def test_uninstall_succeeds_when_config_home_is_symlink_to_default(sandbox, unit_path):
    unit_path.touch()
    (config_link := sandbox.home / "dotfiles").symlink_to(".config")
    env = {"XDG_CONFIG_HOME": str(config_link)}
    process = sandbox.run_command("uninstall", program="traces-daemon", env=env)
    assert (process.returncode, process.stderr) == (0, "")
    assert not unit_path.exists()


def test_uninstall_reports_unit_that_cannot_be_deleted(sandbox, unit_path):
    unit_path.mkdir()
    process = sandbox.run_command("uninstall", program="traces-daemon")
    assert process.returncode == 1
    assert process.stderr.startswith(f"traces-daemon: {unit_path} cannot be deleted (")


def test_invalid_launch_agent_raises_value_error(sandbox, monkeypatch):
    path = Path(get_launch_agent_path(sandbox.env))
    path.parent.mkdir(parents=True)
    valid_plist = plistlib.dumps({"ProgramArguments": ["python"]})
    invalid_plists = [
        valid_plist[:-20],
        plistlib.dumps(["python"]),
        plistlib.dumps({"ProgramArguments": [1]}),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        path.write_bytes(valid_plist)
        assert read_service_command(sandbox.env) == ["python"]
        for plist in invalid_plists:
            path.write_bytes(plist)
            with pytest.raises(ValueError, match="not a valid launch agent"):
                read_service_command(sandbox.env)
