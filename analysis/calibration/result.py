"""The result of a calibration, and its formatting as YAML."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Calibration:
    """The calibrated `response` parameters of a scenario, with diagnostics."""

    response: dict[str, float]  # values for the scenario's `response` section
    reached: dict[str, float]  # click rate or lift that the model produces with these values
    errors: dict[str, float] = field(default_factory=dict)  # standard errors; empty unless a log was used
    # Maps each `response` key that cannot be estimated from the log to the reason.
    left_out: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # warnings and other messages for the user

    @property
    def yaml(self) -> str:
        """The `response` section to paste into a scenario, with the diagnostics as YAML comments."""
        lines = ["response:"]
        for key, value in self.response.items():
            comment = f"  # standard error {self.errors[key]:.2g}" if key in self.errors else ""
            lines.append(f"  {key}: {value:g}{comment}")
        lines += [f"# Reached: {name.replace('_', ' ')} {value:.4g}" for name, value in self.reached.items()]
        lines += [f"# Left out: {key}, since {reason}." for key, reason in self.left_out.items()]
        return "\n".join([*lines, *(f"# {note}" for note in self.notes)])


def round_significant_digits(value: float) -> float:
    """Round `value` to 4 significant digits, so that `Calibration.yaml` prints it exactly."""
    return float(f"{value:.4g}")
