"""The endpoint of an Argo Rollouts web metric. Any status but 2xx is an error to Argo, so each verdict is a 200."""

from typing import ClassVar

from tracepolicy_exporters.canary import Canary


class ArgoAnalysis(Canary):
    verbs: ClassVar[tuple[str, ...]] = ("analysis",)
