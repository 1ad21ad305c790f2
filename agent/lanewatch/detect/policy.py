"""The detector's thresholds, besides those in its tables. Losses and shares are fractions."""

from msgspec import Struct, structs

from lanewatch.config.schema import Config, DetectionSettings
from lanewatch.model.finding import Severity
from lanewatch.units import HOUR, MINUTE

# For so long a GPU may be throttled without fault. It is twice the hot spell that may follow a job.
THROTTLE_SECONDS = 20 * MINUTE
# A pause between two observations counts for this long at most. A node that is off proves nothing.
LONGEST_STEP_SECONDS = HOUR


def relaxed(loss: float) -> float:
    """What keeps a finding open. It is less than what raised it, so that a loss at the line does not flap."""
    return max(0.75 * loss, loss - 0.05)


class Confirmation(Struct, frozen=True, kw_only=True):
    """What raises and clears a finding: this many observations in a row, over at least this long."""

    # None for a check that weighs its own evidence, and marks its symptoms as confirmed.
    raise_after: int | None
    raise_seconds: float = 0.0
    clear_after: int = 6
    clear_seconds: float = 0.0
    # This many are enough if `check --thorough` is the last of them. 0 where it does not test the subject.
    proof_after: int = 0


BY_TWO_READS = Confirmation(raise_after=2, clear_after=2)
BY_LINK_SAMPLES = Confirmation(raise_after=3, proof_after=24)


class Policy(DetectionSettings, frozen=True):
    """The config's `detection` section, which explains each of its thresholds."""

    def like_loss(self, family: str) -> float:
        """How much slower than its like a GPU may be: in a node, a reference file or a fleet."""
        margins = {"transfer": self.sibling_transfer_loss, "memory": self.sibling_memory_loss}
        # Healthy cards of one model differ by up to 8% in compute, and a hot one boosts less.
        return margins.get(family, 0.16)

    def severity(self, loss: float) -> Severity:
        return "critical" if loss >= self.critical_loss - 1e-9 else "warning"


def policy_of(config: Config) -> Policy:
    return Policy(**structs.asdict(config.detection))
