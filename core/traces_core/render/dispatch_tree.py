"""Arranges a session's dispatches as a tree below the user's prompts, and totals each subtree."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from traces_core.model.dispatch import Dispatch
from traces_core.model.result import Result
from traces_core.render import formatting

MODEL_AFFIXES = re.compile(r"^claude-|-\d{8}$")


class Prompt(Struct, gc=False):
    """A prompt of the user that led to a dispatch."""

    ts: float
    text: str | None  # an excerpt; None if it is erased or withheld
    dispatch_ids: list[str]  # of its top-level dispatches


class Totals(Struct, gc=False, kw_only=True):
    dispatch_count: int = 0  # without loaded skills
    skill_count: int = 0
    failed_count: int = 0
    cost_usd: float | None = None  # None if no dispatch has a cost
    is_lower_bound: bool = False  # `cost_usd` omits a dispatch

    @property
    def row_count(self) -> int:
        return self.dispatch_count + self.skill_count

    def add_totals(self, other: "Totals") -> None:
        self.dispatch_count += other.dispatch_count
        self.skill_count += other.skill_count
        self.failed_count += other.failed_count
        self.is_lower_bound |= other.is_lower_bound
        if other.cost_usd is not None:
            self.cost_usd = (self.cost_usd or 0) + other.cost_usd


class TreeNode(Struct):
    dispatch: Dispatch
    index: int  # in the list of dispatches
    totals: Totals  # of the dispatch and its descendants
    children: list["TreeNode"] = []


class Group(Struct, kw_only=True):
    """The top-level dispatches of one prompt, or consecutive ones that have no prompt."""

    ts: float
    prompt: Prompt | None
    unlisted_parent: str | None  # the id of their parent, if that is not among the dispatches
    totals: Totals
    children: list[TreeNode] = []


def build_groups(
    dispatches: Sequence[Dispatch], prompts: Sequence[Prompt], is_truncated: bool
) -> list[Group]:
    """Return the tree of `dispatches`, which are oldest first.

    `is_truncated` means that the session has older dispatches, which an early group may lack.
    """
    prompts_by_id = {each: prompt for prompt in prompts for each in prompt.dispatch_ids}
    groups: list[Group] = []
    groups_by_key: dict[float | str | None, Group] = {}
    for root in _build_roots(dispatches):
        dispatch = root.dispatch
        prompt = prompts_by_id.get(dispatch.id)
        parent_id = None if prompt else get_parent_id(dispatch)
        key = prompt.ts if prompt else parent_id
        group = groups_by_key.get(key)
        if group is None or (key is None and group is not groups[-1]):
            ts = prompt.ts if prompt else dispatch.ts
            totals = Totals(is_lower_bound=is_truncated and ts <= dispatches[0].ts)
            group = Group(ts=ts, prompt=prompt, unlisted_parent=parent_id, totals=totals)
            groups_by_key[key] = group
            groups.append(group)
        group.children.append(root)
        group.totals.add_totals(root.totals)
    return groups


def get_parent_id(dispatch: Dispatch) -> str | None:
    execution = dispatch.execution
    return execution.parent if execution else None


def _build_roots(dispatches: Sequence[Dispatch]) -> list[TreeNode]:
    """Link each dispatch to its parent, and return the nodes that have none in `dispatches`."""
    nodes = [TreeNode(each, index, _count_dispatch(each)) for index, each in enumerate(dispatches)]
    nodes_by_id = {node.dispatch.id: node for node in nodes}
    parents_by_index: dict[int, TreeNode] = {}
    roots = []
    for node in nodes:
        parent = ancestor = nodes_by_id.get(get_parent_id(node.dispatch) or "")
        while ancestor is not None and ancestor is not node:
            ancestor = parents_by_index.get(ancestor.index)
        if parent is None or ancestor is node:  # recorded parents can form a cycle
            roots.append(node)
        else:
            parents_by_index[node.index] = parent
            parent.children.append(node)
    for node, _, _ in reversed(list(iter_nodes(roots))):
        for child in node.children:
            node.totals.add_totals(child.totals)
    return roots


def _count_dispatch(dispatch: Dispatch) -> Totals:
    """Return the totals of `dispatch` alone. A loaded skill has no cost of its own."""
    execution = dispatch.execution
    cost_usd = execution.cost_usd if execution else None
    is_skill = dispatch.kind == "skill"
    return Totals(
        dispatch_count=int(not is_skill),
        skill_count=int(is_skill),
        failed_count=int(dispatch.result is Result.FAILED),
        cost_usd=cost_usd,
        is_lower_bound=cost_usd is None and not is_skill,
    )


def iter_nodes(roots: Sequence[TreeNode]) -> Iterator[tuple[TreeNode, int, bool]]:
    """Yield each node in pre-order, with its depth from 0 and whether it is the last sibling."""
    stack = [(node, 0, node is roots[-1]) for node in reversed(roots)]
    while stack:
        node, depth, is_last = stack.pop()
        yield node, depth, is_last
        if children := node.children:
            stack += [(child, depth + 1, child is children[-1]) for child in reversed(children)]


def format_group_title(group: Group) -> str:
    if group.unlisted_parent:
        return f"Nested in {formatting.abbreviate_id(group.unlisted_parent)}, which is not listed"
    if group.prompt is None:
        return "No prompt recorded"
    if group.prompt.text:
        return f'"{group.prompt.text}"'
    dispatch = group.children[0].dispatch
    if dispatch.withheld:
        return "Prompt withheld (another project)"
    if dispatch.transcript and not dispatch.transcript.file:
        return "Prompt erased (transcript deleted)"
    return "Prompt without text"


def format_model(dispatch: Dispatch) -> str:
    """Return the short name of the first model that ran, or else of the requested one."""
    execution = dispatch.execution
    models = (execution and execution.models) or [dispatch.model or ""]
    name = MODEL_AFFIXES.sub("", models[0])
    return f"{name} +{len(models) - 1}" if len(models) > 1 else name


def format_duration(dispatch: Dispatch) -> str:
    """Return the duration of `dispatch`, or "" if it is unknown."""
    execution = dispatch.execution
    return formatting.format_milliseconds(execution.duration_ms if execution else None, "")


def format_total_cost(totals: Totals) -> str | None:
    """Format `totals.cost_usd`. Return None if no dispatch can have a cost."""
    if totals.cost_usd is None:
        return "cost unknown" if totals.is_lower_bound else None
    cost = formatting.format_dollars(totals.cost_usd)
    if not totals.is_lower_bound:
        return cost
    return f"at least {cost}" if totals.cost_usd >= formatting.MIN_DISPLAYED_USD else "cost unknown"


def format_totals(totals: Totals) -> str:
    counts = {"dispatch": totals.dispatch_count, "loaded skill": totals.skill_count}
    parts = [
        *(formatting.format_count(count, noun) for noun, count in counts.items() if count),
        f"{totals.failed_count:,} failed" if totals.failed_count else None,
        format_total_cost(totals),
    ]
    return ", ".join(filter(None, parts))
