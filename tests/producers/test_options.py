"""VERSION and ONLY apply to the intended producers, and leave the others usable."""

import pytest

from tests.producers import options


@pytest.mark.parametrize(
    ("option", "expected_versions"),
    [
        ("", ["pinned", "pinned"]),
        ("latest", ["latest", "latest"]),
        ("2.1.300", ["2.1.300", "pinned"]),
        ("stable", ["stable", "pinned"]),
        ("codex@0.178.0", ["pinned", "0.178.0"]),
    ],
)
def test_version_applies_to_named_producer(monkeypatch, option, expected_versions):
    monkeypatch.setenv("PRODUCER_VERSION", option)
    versions = [options.select_version(name, "pinned") for name in ("claude-code", "codex")]
    assert versions == expected_versions


def test_only_skips_producer_without_matching_scenario(monkeypatch):
    monkeypatch.setenv("PRODUCER_SCENARIOS", "fork* nested")
    assert options.require_scenarios(["basic", "fork-fails", "nested"]) == ["fork-fails", "nested"]
    with pytest.raises(pytest.skip.Exception, match="matches no scenario"):
        options.require_scenarios(["basic"])
