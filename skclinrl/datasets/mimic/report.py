"""An account of what each rule removed, changed or scored."""

import pandas as pd


class Report:
    """Collects one line per rule."""

    def __init__(self) -> None:
        self._lines: list[tuple[str, str, int, int]] = []

    def add(self, rule: str, effect: str, stays: int, rows: int) -> None:
        self._lines.append((rule, effect, int(stays), int(rows)))

    def note(self, rule: str, effect: str, rows: pd.DataFrame) -> None:
        """Record that a rule applied to ``rows``, which have a ``stay`` column."""
        self.add(rule, effect, rows["stay"].nunique(), len(rows))

    def remove(
        self, rule: str, rows: pd.DataFrame, bad: pd.Series, effect: str = "rows removed"
    ) -> pd.DataFrame:
        """The rows that are not ``bad``."""
        self.note(rule, effect, rows[bad])
        return rows[~bad]

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._lines, columns=["rule", "effect", "stays", "rows"]).set_index(
            "rule"
        )

    def summary(self) -> str:
        """The rules that applied, by effect."""
        lines = []
        for effect, rules in self.to_frame().query("rows > 0").groupby("effect", sort=False):
            counts = rules["stays" if str(effect).startswith("stays") else "rows"]
            lines.append(f"{effect}: " + "; ".join(f"{n:,} {rule}" for rule, n in counts.items()))
        return "\n".join(lines)
