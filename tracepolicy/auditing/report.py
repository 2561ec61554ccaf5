"""This module shows an audit to users of the Python API."""

import polars as pl

from tracepolicy.auditing.audit import Audit, Summary
from tracepolicy.engine.findings import INTERNAL
from tracepolicy.model.errors import Gap, Problem
from tracepolicy.redaction.output import shown_table


class Report:
    """The result of an audit: its findings, what could not be checked, and an exit status."""

    def __init__(self, audit: Audit) -> None:
        self._audit = audit

    @property
    def findings(self) -> pl.DataFrame:
        """Return a row for each finding, worst first, with the columns of `--format json`."""
        return shown_table(self._audit.findings.drop(INTERNAL))

    @property
    def episodes(self) -> pl.DataFrame:
        """Return a row for each episode that was judged, oldest first. With several policies, one for each `policy`."""
        return shown_table(self._audit.episodes)

    @property
    def summary(self) -> Summary:
        return self._audit.summary

    @property
    def sources(self) -> pl.DataFrame:
        """Return a row for each `source` and `service`, with its `records`, `calls` and `suspected_calls`."""
        return shown_table(self._audit.account.sources)

    @property
    def rules(self) -> pl.DataFrame:
        """Return a row for each `rule`: how many events it `selected`, whether it is `blind`, and its `names`."""
        return self._audit.account.rules

    @property
    def challenges(self) -> pl.DataFrame:
        """Return a row for each run under a `challenge`, oldest first, with its `outcome` and the `reason` for it."""
        return shown_table(self._audit.challenges)

    @property
    def unchallenged(self) -> pl.DataFrame:
        """Return the `kind` and `name` of each family, channel and irreversible tool that nothing challenged."""
        return self._audit.unchallenged

    @property
    def policies(self) -> dict[str, "Report"]:
        """Return each policy's own report, by the policy's name."""
        return {each.policy.name: Report(each) for each in self._audit.members}

    @property
    def uncovered(self) -> pl.DataFrame:
        """Return each `service` and `environment` that no policy covers, with its `calls` and `suspected_calls`."""
        return shown_table(self._audit.uncovered)

    @property
    def errors(self) -> list[Problem]:
        """Return the input that could not be read, and the rules that could not be run."""
        return self._audit.errors

    @property
    def gaps(self) -> list[Gap]:
        """Return what could not be checked, and how to mend that."""
        return self._audit.gaps

    @property
    def warnings(self) -> list[str]:
        """Return the names in the policy that no trace has, and the files that were passed over."""
        return list(map(str, self._audit.warnings))

    @property
    def exit_status(self) -> int:
        """Return the status that the command exits with.

        It is 1 for a violation; else 2 for an error; else 3 if something is unverifiable, a call is only suspected, a
        rule is blind or no call was found; else 0.
        """
        return self._audit.exit_status

    def __repr__(self) -> str:
        return f"Report({self.summary}, exit_status={self.exit_status})"
