"""The scenarios, one module per topic. Importing a module registers its scenarios."""

import importlib
import pkgutil

from tests.producers.claude_code.scenarios.registry import SCENARIOS, Factory


def load_scenarios() -> dict[str, Factory]:
    """Return the factory of every scenario in this package, sorted by name."""
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    return dict(sorted(SCENARIOS.items()))
