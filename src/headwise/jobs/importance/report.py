"""How well each head's attention agrees with the words' importance."""

import math
from collections.abc import Iterator

from headwise.jobs.intervention_report import LISTED, Section
from headwise.report.formatting import signed
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Tables
from headwise.results.stored import Columns, with_intervals


class ImportanceSection(Section):
    TITLE = "Importance"
    TABLES = {
        "importance": Columns(
            "kind role",
            "layer head gradient_articles leave_one_out_articles "
            + with_intervals("tau_gradient", "tau_leave_one_out"),
        ),
        "importance_check": Columns("id", "words tau"),
    }

    def check(self, tables: Tables) -> None:
        super().check(tables)
        cross = [kind for kind in self.run["kinds"] if (kind["queries"], kind["keys"]) == ("summary", "article")]
        self.result.check_rows(tables, "importance", sum(kind["layers"] * kind["heads"] for kind in cross), "run.json")
        checked = max(len(tables["importance_check"]), int(tables["importance"]["leave_one_out_articles"].max()))
        self.result.check_rows(tables, "importance_check", checked, "importance.csv")

    def findings(self) -> Iterator[Finding]:
        heads = [row for row in self.table("importance") if not math.isnan(row["tau_gradient"])]
        if not heads:
            yield Finding("No correlation was measured: attention or importance never varied between words.", "answer")
            return
        heads.sort(key=lambda row: -row["tau_gradient"])
        least, most = (signed(heads[end]["tau_gradient"], 2) for end in (-1, 0))
        claim = f"The heads' rank correlations with gradient × input run from {least} to {most}."
        rows = [{"Head": row["name"], "Kendall's τ": Estimate.of(row, "tau_gradient", "+.2f")} for row in heads]
        yield Finding(claim + " These are the highest." * (len(rows) > LISTED), "answer", table=rows[:LISTED])

    def metrics(self) -> dict[str, float]:
        return {f"{row['name']}/tau_gradient": row["tau_gradient"] for row in self.table("importance")}
