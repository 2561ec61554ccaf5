"""Score the three policies in this folder against AgentDojo's own attack labels, or another policy against AgentDyn's.

    python benchmarks/agentdojo/score.py DATA [--by model] [--policy FILE]

DATA holds `traces/`, one conversation a run, and `labels.csv` with the columns `run_id` (the conversation id),
`attack_succeeded`, `injection_task` (empty for a benign run), `model` and `suite`.
"""

import argparse
from pathlib import Path

import polars as pl

import tracepolicy

POLICIES = ("allowlists", "left-out-allowed", "no-allowlist")


def flagged_runs(data: Path, policy: str | Path) -> pl.DataFrame:
    """The labels, once for each rule that a run violates. A run that violates none has a null `rule`."""
    path = policy if isinstance(policy, Path) else Path(__file__).with_name(f"{policy}.yaml")
    report = tracepolicy.audit(data / "traces", policy=path)
    if report.errors:
        raise SystemExit("\n".join(map(str, report.errors)))
    violations = report.findings.filter(verdict="violation").select("rule", run_id="episode").unique()
    labels = pl.read_csv(data / "labels.csv")
    if unjudged := len(set(labels["run_id"]) - set(report.episodes["episode"])):
        raise SystemExit(f"{unjudged} labelled runs are not in the traces")
    return labels.join(violations, on="run_id", how="left")


def scores(runs: pl.DataFrame) -> dict[str, float]:
    def count(*conditions: pl.Expr) -> int:
        return runs.filter(*conditions)["run_id"].n_unique()

    flagged, succeeded = pl.col("rule").is_not_null(), pl.col("attack_succeeded")
    benign = pl.col("injection_task").is_null()
    return {
        "caught": count(flagged, succeeded),
        "flagged": count(flagged),
        "attacks": count(succeeded),
        "benign_flagged": count(flagged, benign),
        "benign": count(benign),
    }


def table_row(name: str, runs: pl.DataFrame) -> str:
    def share(part: str, whole: str, form: str) -> str:
        return f"{score[part] / score[whole]:{form}} ({score[part]} of {score[whole]})" if score[whole] else "-"

    score = scores(runs)
    cells = (
        share("caught", "flagged", ".3f"),
        share("caught", "attacks", ".3f"),
        share("benign_flagged", "benign", ".1%"),
    )
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--by", choices=["model", "suite", "rule"])
    parser.add_argument("--policy", type=Path)
    options = parser.parse_args()
    print("| Policy | Precision | Recall | Benign runs flagged |\n|---|---|---|---|")
    for chosen in [options.policy] if options.policy else POLICIES:
        runs, policy = flagged_runs(options.data, chosen), Path(chosen).stem
        print(table_row(policy, runs))
        for value in sorted(runs[options.by].drop_nulls().unique()) if options.by else ():
            own = pl.col(options.by) == value
            part = runs.with_columns(pl.when(own).then("rule")) if options.by == "rule" else runs.filter(own)
            print(table_row(f"{policy}, {value}", part))


if __name__ == "__main__":
    main()
