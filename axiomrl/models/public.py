"""What `axiomrl.models` exports, which it imports on first use."""

# ruff: noqa: F401
from axiomrl.config.settings import ModelSettings
from axiomrl.envs.spaces.layout import Fields, Layout
from axiomrl.envs.spaces.observations import MASK_KEY
from axiomrl.models.action_values import DeterministicPolicy, QPolicy, TwinCritics
from axiomrl.models.constants import FORBIDDEN_LOGIT
from axiomrl.models.cores import Core
from axiomrl.models.heads.atoms import VALUE_LIMIT_HELP, Atoms
from axiomrl.models.heads.distributions import Distribution
from axiomrl.models.heads.explorers import best_allowed
from axiomrl.models.heads.own import Head
from axiomrl.models.policy import ActorCriticPolicy, Decision, Policy, Tensors
from axiomrl.models.value_scales import ReturnNormalizer
