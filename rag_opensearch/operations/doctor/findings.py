"""What the doctor reports."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Final, Literal

Level = Literal["ok", "warning", "error", "not_checked"]

MOST_NAMED: Final = 5


@dataclass(frozen=True)
class Finding:
    """For a check that could not run, `found` is the reason."""

    check: str
    level: Level
    found: str
    remedy: str | None = None
    fixed: bool = False

    @property
    def stands(self) -> bool:
        """Whether it is an error that was not repaired."""
        return self.level == "error" and not self.fixed


@dataclass(frozen=True)
class Diagnosis:
    index: str
    url: str
    findings: tuple[Finding, ...]

    @property
    def healthy(self) -> bool:
        """Whether no error stands. It says nothing of the checks that could not run."""
        return not any(each.stands for each in self.findings)


def some(names: Sequence[str], total: int | None = None) -> str:
    """The first few of `total` names."""
    shown = names[:MOST_NAMED]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def counted(things: int | Collection[object], noun: str) -> str:
    number = things if isinstance(things, int) else len(things)
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
