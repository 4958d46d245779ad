"""Which policy plays which column.

A role is a set of agents that share a policy; a single-agent env has one. Each member of a population has a
policy for every role, and every `members`-th env. An env's agents lie in neighbouring columns.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from axiomrl.envs.spaces.layout import Arrays, Fields, Layout
from axiomrl.errors import SettingsError

SHARED = "shared"
Rows = TypeVar("Rows")


@dataclass(frozen=True)
class PolicyMap:
    """The layout of each role, and the role of each agent."""

    roles: dict[str, Layout]
    agents: dict[str, int]  # the role of each; empty for a single-agent env
    members: int = 1

    @classmethod
    def single(cls, layout: Layout) -> "PolicyMap":
        return cls({SHARED: layout}, {})

    @classmethod
    def of(cls, layouts: dict[str, Layout], policies: Mapping[str, Any]) -> "PolicyMap":
        """Agents that `policies` leaves out share a policy with all others that have their spaces."""
        named = _named_policies(list(layouts), policies)
        others = {agent: layout for agent, layout in layouts.items() if agent not in named}
        for agent, layout in others.items():
            alike = [other for other in others if others[other] == layout]
            stems = {_stem(other) for other in layouts if other not in alike} | set(named.values())
            name = _stem(alike[0]) if _stem(alike[0]) not in stems else alike[0]
            whole = len(alike) == len(layouts)
            named[agent] = named.get(alike[0]) or (SHARED if whole else re.sub(r"[^\w-]", "-", name))
        roles: dict[str, Layout] = {}
        for agent, layout in layouts.items():
            if roles.setdefault(named[agent], layout) != layout:
                raise SettingsError(
                    f"--policies: {agent} cannot share {named[agent]!r}, whose other agents' spaces differ"
                )
        for name, layout in roles.items():
            roles[name] = replace(layout, agents=list(named.values()).count(name), is_alone=len(roles) == 1)
        return cls(roles, {agent: list(roles).index(named[agent]) for agent in layouts})

    @cached_property
    def names(self) -> list[str]:
        """The name of every policy, member by member."""
        if self.members == 1:
            return list(self.roles)
        suffixes = [f"/{role}" for role in self.roles] if len(self.roles) > 1 else [""]
        return [f"{member}{suffix}" for member in range(self.members) for suffix in suffixes]

    @cached_property
    def layouts(self) -> list[Layout]:
        return list(self.roles.values()) * self.members

    @cached_property
    def role_of_agent(self) -> list[int]:
        """The role of each of an env's columns. A single-agent env has one."""
        return list(self.agents.values()) or [0]

    @cached_property
    def policy_of_column(self) -> list[int]:
        """The policy of each column, up to where the pattern repeats."""
        members = range(self.members)
        return [member * len(self.roles) + role for member in members for role in self.role_of_agent]

    @cached_property
    def sides(self) -> list[int]:
        """Each agent's side: red_0 and red_1 play together against blue_0, and player_0 against player_1."""
        stems = list(dict.fromkeys(map(_stem, self.agents)))
        return [stems.index(_stem(agent)) if len(stems) > 1 else at for at, agent in enumerate(self.agents)]

    @cached_property
    def fields(self) -> Fields:
        """The arrays that the observations of all roles are written to."""
        return {
            self.stored_name(role, name): field
            for role, layout in enumerate(self.roles.values())
            for name, field in layout.fields.items()
        }

    @property
    def has_images(self) -> bool:
        return any(layout.has_images for layout in self.layouts)

    def changed(self, change: Callable[[Layout], Layout]) -> "PolicyMap":
        """This map with that change made to each role's layout."""
        return replace(self, roles={name: change(layout) for name, layout in self.roles.items()})

    def stacked(self, history: int, last_action: bool = False) -> "PolicyMap":
        """Does `Layout.stacked` for each role."""
        return self.changed(lambda layout: layout.stacked(history, last_action))

    def role_named(self, name: str | None) -> int:
        """Finds a role by its own name, or by that of one of its agents."""
        known = self.agents | {role: place for place, role in enumerate(self.roles)}
        if name is None and len(self.roles) == 1:
            return 0
        if name not in known:
            problem = (
                "this run has several policies" if name is None else f"there is no policy or agent {name!r}"
            )
            raise SettingsError(f"{problem}; choose a policy of {', '.join(self.roles)}")
        return known[name]

    @property
    def action_size(self) -> int:
        """The length of a row that holds any role's action."""
        return max(layout.actions.size for layout in self.layouts)

    def empty_rows(self, count: int) -> Arrays:
        """Arrays for all of `fields`, with values that lie in their spaces."""
        return {
            self.stored_name(role, name): rows
            for role, layout in enumerate(self.roles.values())
            for name, rows in layout.empty_rows(count).items()
        }

    def view(self, policy: int, rows: Mapping[str, Rows]) -> dict[str, Rows]:
        """The arrays as that policy knows them: its own observation's, and actions of its own size."""
        layout: Layout = self.layouts[policy]
        own: dict[str, Any] = {name: values for name, values in rows.items() if name not in self.fields}
        if "action" in own:
            own["action"] = own["action"][..., : layout.actions.size]
        return own | {name: rows[self.stored_name(policy, name)] for name in layout.fields}

    def bad_values(self, rows: Mapping[str, Any], reward: Any) -> dict[int, Exception]:
        """Does `Layout.bad_values` for the fields of all roles."""
        if len(self.roles) == 1:
            return self.layouts[0].bad_values(rows, reward)
        found: dict[int, Exception] = {}
        for role, layout in enumerate(self.roles.values()):
            found |= layout.bad_values(self.view(role, rows), reward)
        return found

    def random_actions(self, rows: Arrays, rng: np.random.Generator) -> np.ndarray:
        """Draws a legal action for each column of these rows."""
        columns = len(next(iter(rows.values())))
        roles = np.resize(self.role_of_agent, columns)
        actions = np.zeros((columns, self.action_size), np.float32)
        for role, layout in enumerate(self.roles.values()):
            drawn = layout.random_actions(self.view(role, rows), columns, rng)
            actions[roles == role, : layout.actions.size] = drawn[roles == role]
        return actions

    @property
    def seen_by_agents(self) -> list[Layout]:
        """Each agent's layout of single frames, without what only a central critic sees."""
        layouts = [replace(layout, observations=layout.own_parts) for layout in self.stacked(1).layouts]
        return [layouts[role] for role in self.agents.values()]

    def ordered_like(self, other: "PolicyMap") -> "PolicyMap":
        """This map with its agents in the other's order, if they are the same agents."""
        is_same = self.agents.keys() == other.agents.keys()
        return replace(self, agents={name: self.agents[name] for name in other.agents}) if is_same else self

    def stored_name(self, policy: int, name: str) -> str:
        """The name of that policy's field among all `fields`. Roles with equal layouts share theirs."""
        kind = self.layouts.index(self.layouts[policy])
        return f"{list(self.roles)[kind]}'s {name}" if kind else name


def _stem(agent: str) -> str:
    return re.sub(r"[_ -]?\d+$", "", agent) or "agent"


def _named_policies(agents: list[str], policies: Mapping[str, Any]) -> dict[str, str]:
    """An agent's own name comes before the patterns, and an earlier pattern before a later one."""
    named: dict[str, str] = {}
    for pattern, policy in sorted(policies.items(), key=lambda pair: pair[0] not in agents):
        matches = [pattern] if pattern in agents else [name for name in agents if fnmatchcase(name, pattern)]
        if not matches:
            raise SettingsError(f"--policies: {pattern!r} matches none of the agents: {', '.join(agents)}")
        if not isinstance(policy, str | int) or not re.fullmatch(r"[\w-]+", str(policy)):
            raise SettingsError(
                f"--policies: a name may hold letters, digits, _ and -, but not be {policy!r}"
            )
        named = dict.fromkeys(matches, str(policy)) | named
    return named
