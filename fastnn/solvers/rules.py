"""The options that say how a batch's gradient becomes an update, for `train` and `Stepper`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from fastnn.backends.interface import Rule
from fastnn.model.network import Network
from fastnn.support.options import check_flag, check_number, one_for_each

# Below this, float32 would flush Adam's epsilon to zero, and a zero gradient would give 0 / 0.
LEAST_EPSILON = 1e-37


@dataclass(kw_only=True)
class UpdateOptions:
    dropout: float | Sequence[float] = 0.0
    # Loshchilov and Hutter, "Decoupled Weight Decay Regularization", 2019.
    weight_decay: float = 0.0
    clip_norm: float | None = None

    name: ClassVar[str]
    default_rate: ClassVar[float]

    def update_rule(self, network: Network) -> Rule:
        """A rule with these options, checked. The caller sets the batches and the penalty."""
        rule = Rule("plain", batch_size=1, mean_weight=1.0, penalty=0.0)
        rule.weight_decay = check_number("weight_decay", self.weight_decay)
        if self.clip_norm is not None:
            rule.clip_norm = check_number("clip_norm", self.clip_norm, "(0, inf)")
        shares = one_for_each("dropout", self.dropout, len(network.activations), "hidden layers")
        rule.dropout = tuple(check_number("dropout", share, "[0, 1)") for share in shares)
        return rule


@dataclass(kw_only=True)
class SgdOptions(UpdateOptions):
    """Sutskever, Martens, Dahl and Hinton, "On the importance of initialization and momentum in
    deep learning", 2013.
    """

    momentum: float = 0.9
    nesterov: bool = False

    name = "sgd"
    default_rate = 0.01

    def update_rule(self, network: Network) -> Rule:
        rule = super().update_rule(network)
        rule.method = "nesterov" if check_flag("nesterov", self.nesterov) else "momentum"
        rule.momentum = check_number("momentum", self.momentum, "[0, 1]")
        return rule


@dataclass(kw_only=True)
class AdamOptions(UpdateOptions):
    """Kingma and Ba, "Adam: A Method for Stochastic Optimization", 2015."""

    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    name = "adam"
    default_rate = 0.001

    def update_rule(self, network: Network) -> Rule:
        rule = super().update_rule(network)
        rule.method = "adam"
        rule.momentum = check_number("beta1", self.beta1, "[0, 1)")
        rule.beta2 = check_number("beta2", self.beta2, "[0, 1)")
        rule.epsilon = max(check_number("epsilon", self.epsilon, "(0, inf)"), LEAST_EPSILON)
        return rule
