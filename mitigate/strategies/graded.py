"""What methods share that have one strength."""

from pydantic import NonNegativeFloat

from mitigate.strategies.base import Stage, Strategy


class Graded(Strategy):
    """At zero strength no hook is called, so the run is the baseline and costs no more."""

    strength: NonNegativeFloat = 1.0

    def acts_in(self, stage: Stage) -> bool:
        return self.strength > 0 and super().acts_in(stage)
