"""`applies_to` says whose calls a policy judges, so that one sidecar or one audit can hold a policy for each team."""

from typing import Self

from pydantic import Field, model_validator

from tracepolicy.policy.fields import Some, Text
from tracepolicy.policy.mistakes import Mistake
from tracepolicy.policy.validation import SettingsModel
from tracepolicy.support.globs import matches


def is_named(globs: tuple[str, ...] | None, name: str | None) -> bool:
    """Tell whether a name is among some names or globs. None stands for all, and a missing name is empty."""
    return globs is None or any(matches(glob, name or "") for glob in globs)


class AppliesTo(SettingsModel):
    """The services and environments whose calls a policy judges. If both keys are given, both must hold."""

    service: Some[Text] | None = Field(None, description="Values of service.name, or globs.")
    environment: Some[Text] | None = Field(None, description="Values of deployment.environment.name, or globs.")

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.service and not self.environment:
            hint = "add `service` or `environment`, or leave `applies_to` out to judge every service"
            raise Mistake("missing-key", "`applies_to` names no service and no environment", hint)
        return self

    def covers(self, service: str | None, environment: str | None) -> bool:
        return is_named(self.service, service) and is_named(self.environment, environment)

    def lacks_environment(self, service: str | None, environment: str | None) -> bool:
        """Tell whether this is one of the policy's own services, and does not say whether it runs where it applies."""
        return not environment and is_named(self.service, service) and not is_named(self.environment, environment)

    def is_other_environment(self, service: str | None, environment: str | None) -> bool:
        """Tell whether this is one of the policy's own services, known to run in an environment that is not its own."""
        return bool(environment) and is_named(self.service, service) and not is_named(self.environment, environment)

    def __str__(self) -> str:
        services = ", ".join(self.service) if self.service else "every service"
        return f"{services} in {', '.join(self.environment)}" if self.environment else services
