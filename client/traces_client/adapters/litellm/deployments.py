"""Names a router's deployments, and builds the routing snapshot of a choice among them."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from litellm.router import Router

from traces_client.recorder import build_routing_snapshot


def get_candidate_names(router: Router, model: str, picked_id: str | None) -> dict[str, str]:
    """Map the id of each deployment that could serve `model` to its name.

    `model` is a group, an alias, a match of a wildcard, a deployment id or a provider's model.
    """
    registry = router.registry()
    if not registry.has_deployment(model):
        names_by_id = _get_names(registry.deployments(model) or ())
        if picked_id is None or picked_id in names_by_id:
            return names_by_id
    picked = registry.deployment_dict(picked_id or model)
    if not picked:  # removed since it was picked
        return {picked_id or model: model[:150]}
    # A deployment that is addressed directly has the same name as in its group.
    group = _get_names([picked, *(registry.deployments(picked["model_name"]) or ())])
    deployment_id = picked["model_info"]["id"]
    return {deployment_id: group[deployment_id]}


def _get_names(deployments: Sequence[Any]) -> dict[str, str]:
    """Map each deployment's id to its model, or to `model@id` if the model is not unique."""
    models_by_id = {
        deployment["model_info"]["id"]: deployment["litellm_params"]["model"][:150]
        for deployment in deployments
    }
    model_counts = Counter(models_by_id.values())
    return {
        deployment_id: f"{model}@{deployment_id[:12]}" if model_counts[model] > 1 else model
        for deployment_id, model in models_by_id.items()
    }


def build_snapshot(
    router: Router,
    names_by_id: dict[str, str],
    picked_id: str | None,
    healthy_ids: Container[str] | None = None,
) -> dict[str, Any]:
    """Return a snapshot in which the deployments outside `healthy_ids` are skipped.

    If `healthy_ids` is None, they are read from the router.
    """
    other_ids = [deployment_id for deployment_id in names_by_id if deployment_id != picked_id]
    if healthy_ids is None:
        healthy_ids = _filter_healthy_ids(router, other_ids) if other_ids else ()
    return build_routing_snapshot(
        [names_by_id[picked_id]] if picked_id else [],
        pool=[names_by_id[each] for each in other_ids if each in healthy_ids],
        skipped=[
            {"id": names_by_id[each], "reasons": ["not among the healthy"]}
            for each in other_ids
            if each not in healthy_ids
        ],
    )


def _filter_healthy_ids(router: Router, deployment_ids: list[str]) -> set[str]:
    """Return those of `deployment_ids` that are neither in cooldown nor blocked."""
    health = router.health()
    cooldowns = dict(health.cooldowns.get_active_cooldowns(deployment_ids, None))
    deployments = {each: router.registry().deployment(each) for each in deployment_ids}
    return {
        deployment_id
        for deployment_id, deployment in deployments.items()
        if deployment and deployment_id not in cooldowns and not health.is_blocked(deployment)
    }
