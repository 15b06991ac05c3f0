"""What every follow model has."""

from tiderec.models.base import Model
from tiderec.numerics import Array
from tiderec.settings import Settings
from tiderec.state.graph import Network, apply_steps
from tiderec.state.hits import HitRecord


class FollowModel(Model):
    """Numbers for each account go in columns of the account roster, where erasure finds them."""

    def __init__(self, network: Network, settings: Settings, hits: HitRecord) -> None:
        super().__init__(network.space, settings, hits)
        self.network, self.accounts = network, network.accounts

    def learn(self, steps: Array) -> None:
        """Must pass each step to `graph.apply_step`, in order."""
        apply_steps(self.network.graph, steps)
