"""Grouping the steps that run under one decision into as few branch nodes as order allows.

One cond may need several: its gradient uses values from inside the branches, but also waits for
what was computed from their results.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping

from controlflow.v1.frames import Step


def find_clusters(
    steps: list[Step],
    before: Mapping[Step, Iterable[Step]],
    keys: Mapping[Step, Hashable],
    merges: Collection[Step],
) -> list[list[Step]]:
    """Partition the steps that have a key, so that each part can run as a single node.

    ``steps`` come producers first. A part has one key, and holds no user of its own ``merges``.
    """
    return _Scheduler(steps, before, keys, merges).run() if keys else []


class _Scheduler:
    """Runs the graph in thought. A component is a connected set of steps with one key."""

    def __init__(
        self,
        steps: list[Step],
        before: Mapping[Step, Iterable[Step]],
        keys: Mapping[Step, Hashable],
        merges: Collection[Step],
    ) -> None:
        self.keys = keys
        self.position = {step: index for index, step in enumerate(steps)}
        self.waiting = dict.fromkeys(steps, 0)
        self.inner_users: dict[Step, list[Step]] = defaultdict(list)
        self.outer_users: dict[Step, list[Step]] = defaultdict(list)
        self.leaders = {step: step for step in keys}
        for step in steps:
            for earlier in (b for b in before[step] if b in self.waiting):
                self.waiting[step] += 1
                if step in keys and keys.get(earlier) == keys[step] and earlier not in merges:
                    self.inner_users[earlier].append(step)
                    self.leaders[self._component(step)] = self._component(earlier)
                else:
                    self.outer_users[earlier].append(step)
        self.missing = dict.fromkeys(map(self._component, keys), 0)
        for user in (u for users in self.outer_users.values() for u in users if u in keys):
            self.missing[self._component(user)] += 1
        # Components that wait for nothing outside themselves, by key.
        self.complete: dict[Hashable, list[Step]] = defaultdict(list)
        for component in (c for c, count in self.missing.items() if not count):
            self.complete[keys[component]].append(component)
        self.ready: dict[Step | None, list[Step]] = defaultdict(list)  # None: those without a key.
        for step in (s for s in steps if not self.waiting[s]):
            self.ready[self._component(step) if step in keys else None].append(step)
        self.awaited = [step for step in steps if step in keys and step in self.outer_users]

    def run(self) -> list[list[Step]]:
        clusters: list[list[Step]] = []
        done: set[Step] = set()
        awaited = (step for step in self.awaited if step not in done)
        while len(done) < len(self.keys):
            while self.ready[None]:
                self._release(self.ready[None].pop())
            if self.complete:
                components = self.complete.pop(next(iter(self.complete)))
            else:  # Something has to be split. All that the first awaited step needs is ready.
                components = [self._component(next(awaited))]
            cluster = [step for component in components for step in self.ready.pop(component, ())]
            for step in cluster:
                for user in self.inner_users[step]:
                    self.waiting[user] -= 1
                    if not self.waiting[user]:
                        cluster.append(user)
            done.update(cluster)
            for step in cluster:
                self._release(step)
            clusters.append(sorted(cluster, key=self.position.__getitem__))
        return clusters

    def _release(self, step: Step) -> None:
        for user in self.outer_users.get(step, ()):
            component = self._component(user) if user in self.keys else None
            self.waiting[user] -= 1
            if not self.waiting[user]:
                self.ready[component].append(user)
            if component is not None:
                self.missing[component] -= 1
                if not self.missing[component]:
                    self.complete[self.keys[user]].append(component)

    def _component(self, step: Step) -> Step:
        leaders = self.leaders
        while leaders[step] is not step:
            leaders[step] = leaders[leaders[step]]
            step = leaders[step]
        return step
