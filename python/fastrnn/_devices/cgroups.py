"""The share of the processor that Linux allows a container or a service."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def core_quota(root: Path = Path("/")) -> int | None:
    """The tightest quota of this process's cgroup and those above it, in cores, rounded up."""
    quotas = []
    with suppress(OSError):  # Other systems have no cgroups.
        for folder in _cgroup_folders(root):
            for names in (
                ["cpu.max"],
                ["cpu.cfs_quota_us", "cpu.cfs_period_us"],
            ):  # Versions 2 and 1.
                with suppress(OSError):
                    time, period = " ".join((folder / name).read_text() for name in names).split()
                    quotas += [math.ceil(int(time) / int(period))] if time.isdigit() else []
    return min(quotas, default=None)


def _cgroup_folders(root: Path) -> Iterator[Path]:
    def lines_of(name: str) -> list[str]:
        return (root / "proc/self" / name).read_text(errors="surrogateescape").splitlines()

    memberships = [line.split(":", 2)[1:] for line in lines_of("cgroup")]
    paths = {name: Path(path) for names, path in memberships for name in names.split(",")}
    for line in lines_of("mountinfo"):
        fields = line.split(" ")
        (shown, mount), (kind, _, options) = fields[3:5], fields[-3:]
        if kind == "cgroup2" or (kind == "cgroup" and "cpu" in options.split(",")):
            path = paths.get("" if kind == "cgroup2" else "cpu", Path(shown))
            # A container's mount shows only its own part of the hierarchy.
            below = path.relative_to(shown) if path.is_relative_to(shown) else Path()
            yield from (root / mount[1:] / part for part in (below, *below.parents))
