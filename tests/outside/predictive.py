"""An algorithm in one file, with a setting, a trajectory field and a network of its own."""

from torch import nn

from axiomrl.algorithms import APPO, Setting


class Predictive(APPO):
    """Also trains a probe to predict a multiple of each observation's first element."""

    multiple = Setting(1.0, "What the probe multiplies by.", low=0, tunable=True)
    probe_size = Setting(8, "The probe's width.", low=1, lifelong=True)

    def __init__(self, policy, settings):
        super().__init__(policy, settings)
        size = policy.layout.observations[0].shape[0]
        self.probe = self.own(nn.Sequential(nn.Linear(size, self.probe_size), nn.Linear(self.probe_size, 1)))
        self.probe_optimizer = self.optimizer_of(self.probe)

    @classmethod
    def extra_fields(cls, policy, rows, decision):
        return {"first": rows["observation"][:, :1]}

    def update_on_device(self, batch):
        target = self.multiple * batch["first"][:-1]
        loss = (self.probe(batch["observation"][:-1]) - target).square().mean()
        self.descend(self.probe_optimizer, loss, probe_loss=loss)
        wrong = (batch["first"] != batch["observation"][..., :1])[:-1].sum().float()
        return super().update_on_device(batch) | {"wrong_fields": wrong}
