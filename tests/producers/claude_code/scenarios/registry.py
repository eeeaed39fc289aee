"""The table of scenarios. `build_some_name` is registered as `some-name`."""

from collections.abc import Callable
from functools import partial

from tests.producers.claude_code.builder import Builder
from tests.producers.claude_code.script import Scenario
from tests.producers.driver import derive_scenario_name

Factory = Callable[[Builder], Scenario]
SCENARIOS: dict[str, Factory] = {}


def register_scenario(factory: Factory) -> Factory:
    SCENARIOS[derive_scenario_name(factory)] = factory
    return factory


def register_both_modes(name: str, factory: Callable[..., Scenario]) -> None:
    SCENARIOS[f"{name}-foreground"] = partial(factory, is_background=False)
    SCENARIOS[f"{name}-background"] = partial(factory, is_background=True)


def register_with_modes(factory: Callable[[Builder, bool], Scenario]) -> Callable[..., Scenario]:
    register_both_modes(derive_scenario_name(factory), factory)
    return factory
