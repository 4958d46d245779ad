"""Every setting: its name, type, default and help. The command line and the docs are made from this."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, SerializationInfo, ValidationError, model_serializer
from pydantic.fields import FieldInfo

from axiomrl.config.own_settings import model_of
from axiomrl.config.schedules import Schedule, Scheduled
from axiomrl.config.types import (
    BUILT_IN_ALGORITHMS,
    AlgorithmName,
    AnyCase,
    AsPath,
    AsTyped,
    Clearable,
    Count,
    Few,
    Fraction,
    Hyphenated,
    Importable,
    JsonObject,
    Many,
    ManyOrNone,
    NullIsNone,
    Number,
    OffIfNone,
    OneOrMany,
    PathText,
    Positive,
    Weight,
    Whole,
    Width,
)
from axiomrl.errors import SettingsError, nearest
from axiomrl.usercode.importing import import_algorithm

Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$"), AnyCase]


class Settings(BaseModel):
    """A group of settings, which is frozen and refuses unknown names."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


class RunSettings(Settings):
    """What to train, where to keep it, and when to stop."""

    algo: AlgorithmName = Field(
        default="appo", description=f"{', '.join(BUILT_IN_ALGORITHMS)}, or your own as file.py:Class."
    )
    config: PathText | None = None
    """A preset's name, or a YAML or JSON file of settings."""
    run_dir: PathText | None = None
    """Where the run lives: by default a new folder under runs/. An existing run resumes."""
    total_steps: Count = 500_000
    """Stop after this many agent steps."""
    max_seconds: Annotated[Positive | None, Clearable] = None
    """Stop after this much training time in this start."""
    target_return: Annotated[Number | None, Clearable] = None
    """Stop at this return: of an evaluation if there are any, or else of the last 100 episodes."""
    seed: Whole = 0
    """The seed of everything."""
    label: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """What legends and tables call this run's arm of an experiment."""
    init_from: PathText | None = None
    """A run whose latest weights this new run starts from."""
    init_parts: Annotated[tuple[str, ...], OneOrMany] = ()
    """Take only what fits of these: all, actor, critic, encoder, normalizers, or the names of modules."""
    reopen_exploration: bool = False
    """Give those weights the noise of initial_std again, and flatten their choices."""
    no_code: bool = False
    """Refuse any code that a run or a config file names, and that this command does not."""
    callbacks: Annotated[tuple[Importable, ...], OneOrMany] = ()
    """Callback classes, or functions that are called with each report, as file.py:name."""
    wandb: Annotated[str | None, Clearable] = None
    """Also log to this Weights & Biases project."""


class EnvSettings(Settings):
    """The environment."""

    env: Importable = "CartPole-v1"
    """A Gymnasium id, module:Id-v0, module:callable or file.py:callable."""
    env_kwargs: JsonObject = {}
    """A JSON object for the env's constructor."""
    wrappers: Annotated[tuple[Importable, ...], OneOrMany] = ()
    """Wrappers to put around each env, innermost first, as module:callable or file.py:callable."""
    preprocess: bool = True
    """Let an id's family prepare the env, as atari does its frames. Off, it is as Gymnasium makes it."""
    mask_method: bool = True
    """Take action masks from the env's action_masks(), if it has that method."""
    num_envs: Many = 64
    """Envs in all."""
    vectorize: Annotated[Literal["auto", "native", "loop"], AnyCase] = "auto"
    """Step the env's own vector implementation, or loop over single envs."""
    autoreset: Annotated[Literal["auto", "next-step", "same-step", "disabled"], Hyphenated] = "auto"
    """When a vector env that does not declare it starts an episode after another."""
    stagger: bool = True
    """Cut one early episode of each env short, so that they do not run in lockstep."""
    sum_info: Annotated[tuple[str, ...], OneOrMany] = ()
    """Keys of the step's info, or patterns such as reward_*, to add up over each episode as info/KEY/sum."""
    frame_skip: Count = 1
    """Frames that the env simulates per step. Only scales the frames shown."""
    frame_stack: Few = 1
    """Frames that the env stacks along an image's first axis. Replay then stores each once."""


class LearningSettings(Settings):
    """The update. Each X also takes a schedule, such as 0.01..0 or file.py:function."""

    rollout: Many = 64
    """Rows per trajectory."""
    batch_size: Annotated[Many | None, Clearable] = None
    """Rows per learner batch: by default num_envs x rollout. From replay: rows per gradient step."""
    minibatches: Many = 8
    """Gradient steps per pass over a batch."""
    epochs: Few = 2
    """Passes over a batch."""
    optimizer: Annotated[Literal["adam", "muon", "auto"], AnyCase] = "adam"
    """muon takes over the encoders' and cores' matrices. auto is muon for our MLPs up to 128 wide."""
    lr: Annotated[Positive, Scheduled] = 1e-3
    """The learning rate."""
    lr_schedule: Annotated[Literal["constant", "linear", "kl"], AnyCase] = "linear"
    """linear falls to 0 at total_steps; kl steers towards kl_target."""
    kl_target: Annotated[Positive, Scheduled] = 0.01
    """The KL divergence from the acting policy that the kl schedule aims for."""
    kl_stop: Annotated[Positive | None, Clearable, Scheduled] = None
    """End an update's epochs once the KL divergence from the acting policy is above this."""
    gamma: Annotated[Fraction, Scheduled] = 0.99
    """The discount."""
    gae_lambda: Annotated[Fraction, Scheduled] = 0.99
    """The lambda of GAE and of V-trace."""
    clip: Annotated[Positive, Scheduled] = 0.2
    """How far appo and ppo let the probability ratio move."""
    entropy_weight: Annotated[Weight, Scheduled] = 0.01
    """The weight of the entropy bonus."""
    value_weight: Annotated[Weight, Scheduled] = 0.5
    """The weight of the value loss."""
    extra_loss: Annotated[Importable | None, Clearable] = None
    """A function whose result is added to the loss, as module:function or file.py:function."""
    max_grad_norm: Annotated[Positive, Scheduled] = 1.0
    """Longer gradients are scaled down to this norm."""
    reward_clip: Annotated[Positive | None, Clearable, Scheduled] = None
    """Learn from rewards clipped to this size. Reported returns stay the env's own."""
    curiosity: Annotated[Literal["none", "rnd"], AnyCase, NullIsNone] = "none"
    """Add a reward for new observations to an on-policy algorithm's. Reported returns stay the env's own."""
    curiosity_weight: Annotated[Weight, Scheduled] = 0.0005
    """The mean size of that reward, in the env's units."""
    teacher: Annotated[Importable | None, Clearable, AsPath] = None
    """What dagger imitates: a run, or a function from an observation to an action as file.py:function."""
    max_policy_lag: Annotated[Whole | None, Clearable] = None
    """Mask rows acted more than this many batches ago: by default 4 times what the slots hold."""


class ReplaySettings(Settings):
    """Learning from replay or from a dataset."""

    replay_size: Count = 1_000_000
    """Rows that the replay holds."""
    replay_ratio: Annotated[Positive, Field(le=10_000), Scheduled] = 1
    """Gradient steps per env step."""
    learning_starts: Whole = 1000
    """Steps of random actions before the first gradient step."""
    n_step: Few = 1
    """Rewards to sum before a value is bootstrapped."""
    prioritized: bool = False
    """Draw rows with large errors more often."""
    hindsight: bool = False
    """Also learn as if a goal that was reached later had been the wanted one. The env has compute_reward."""
    hindsight_share: Annotated[Fraction, Scheduled] = 0.8
    """The share of rows whose goal is replaced."""
    target_rate: Annotated[Positive, Field(le=1), Scheduled] = 0.005
    """Tau of Polyak averaging: how far a target network moves at each gradient step."""
    exploration_share: Positive = 0.2
    """The share of the run over which the random actions of Q-learning become rare."""
    final_exploration: Annotated[Fraction, Scheduled] = 0.02
    """Their chance from then on."""
    save_replay: bool = False
    """Keep the replay in the run's folder, so that a resume need not fill it again."""
    dataset: Annotated[str | None, Clearable] = None
    """The Minari dataset that bc or iql learns from."""
    expectile: Annotated[Fraction, Scheduled] = 0.7
    """iql values a state by this expectile of its actions' values."""
    advantage_scale: Annotated[Weight, Scheduled] = 3
    """How strongly iql prefers the better actions. At 0 it clones them all."""


class ModelSettings(Settings):
    """The network. A run keeps these for life."""

    encoder: Importable = "auto"
    """nature (auto), resnet, minatar or mlp for images, set for entities, or your own as file.py:Class."""
    encoder_kwargs: JsonObject = {}
    """A JSON object for the constructor of your own encoder, or of set."""
    raw_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that reach the encoder as they are: not normalised, scaled or one-hot coded."""
    history: Annotated[int, Field(ge=1, le=1000), AsTyped] = 1
    """The network sees this many of the latest observations, stacked along a new first axis."""
    hidden: Annotated[tuple[Width, ...], OneOrMany] = (64, 64)
    """The MLP's layer sizes."""
    activation: Annotated[Literal["tanh", "relu", "elu"], AnyCase] = "tanh"
    """The MLP's activation."""
    layer_norm: bool = False
    """Put a layer norm before the activations of our MLPs and CNNs, apart from those in residual blocks."""
    critic: Annotated[Literal["shared", "separate", "central"], AnyCase] = "separate"
    """Whether the critic shares the actor's encoder and core. A central one sees all agents."""
    critic_hidden: Annotated[tuple[Width, ...] | None, ManyOrNone] = None
    """The layer sizes of the critic's MLP: by default those of hidden."""
    critic_encoder: Annotated[Importable | None, Clearable] = None
    """The critic's encoder: by default of the actor's kind."""
    critic_encoder_kwargs: JsonObject = {}
    """A JSON object for its constructor. Without critic_encoder, it goes on top of encoder_kwargs."""
    critic_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that only the critic sees; nested ones as outer.inner."""
    policies: JsonObject = {}
    """Agents' names, or patterns such as red_*, to policies' names. Others share one where they can."""
    rnn: Annotated[Literal["none", "gru", "lstm"], AnyCase, NullIsNone] = "none"
    """The recurrent core."""
    rnn_size: Width = 64
    """The recurrent core's width."""
    initial_std: Positive = 0.5
    """Exploration noise of Box actions at the start, where the bounds are -1 and 1. td3 keeps it."""
    std_speed: Positive = 4
    """How much faster than other weights that noise is learned. Runs of few updates need it above 1."""
    normalize_obs: bool = True
    """Normalise Box observations by their running mean and deviation."""
    normalize_returns: bool = True
    """Have the critic predict returns normalised by their running mean and deviation."""

    def of_critic(self) -> Self:
        """A copy whose encoder, encoder_kwargs and hidden are the critic's."""
        inherited = {} if self.critic_encoder else self.encoder_kwargs
        changes = {
            "encoder": self.critic_encoder or self.encoder,
            "encoder_kwargs": inherited | self.critic_encoder_kwargs,
            "hidden": self.hidden if self.critic_hidden is None else self.critic_hidden,
        }
        return self.model_copy(update=changes)

    def has_plain_encoders(self) -> bool:
        """Whether its encoders are our MLP and CNNs alone, whose cost and weights are known."""
        return not any(":" in each or each == "set" for each in (self.encoder, self.critic_encoder or ""))


class ManyPolicySettings(Settings):
    """Teams, self-play and populations."""

    team_reward: Fraction = 0
    """The share of each agent's reward that is its team's mean. Reported returns stay the env's own."""
    lockstep: bool = False
    """Give every agent a row at every step, also while it is absent, as qmix needs."""
    self_play: bool = False
    """Also play against frozen past versions, and most often those that win."""
    keep_opponents: Few = 10
    """How many past versions to keep."""
    opponent_every: Annotated[Count | None, Clearable] = None
    """Steps between two of them: by default a twentieth of the run."""
    opponent_share: Fraction = 0.5
    """The share of episodes against a past version, and not the current one."""
    population: Few = 1
    """Train this many members at once. The worst copy the best, and vary their settings."""
    population_ranges: JsonObject = {}
    """Learning settings to [lowest, highest]: by default lr and entropy_weight, around their values."""
    population_metric: str = "episode_return"
    """What ranks them: episode_return, episode_length or info/KEY, with a - before it if less is better."""
    population_every: Annotated[Count | None, Clearable] = None
    """Steps, of all members, between two rankings: by default a twentieth of the run."""


class PlacementSettings(Settings):
    """Where it runs. None of these changes what is learned from."""

    num_workers: Annotated[Few | None, Clearable] = None
    """Rollout processes: by default as many as fit the granted CPUs."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), AnyCase] = "auto"
    """auto, cpu, cuda or cuda:N."""
    simulator: Annotated[bool | None, Clearable] = None
    """Step one batched simulator in the learner's process, with no workers: by default if it has tensors."""
    inference: Annotated[Literal["auto", "central", "local"], AnyCase] = "auto"
    """Act in one batching process, or in each worker, on its CPU."""
    inference_workers: Annotated[Few | None, Clearable] = None
    """Central inference processes: by default one, and on a GPU with images one for each 12 workers."""
    inference_devices: Annotated[tuple[Device, ...], OneOrMany] = ()
    """cpu, cuda or cuda:N, for those processes to take in turn; by default the learner's device."""
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16"], AnyCase] = "auto"
    """fp32 is exact. auto takes tf32 on a GPU, and bf16 for the Nature CNN where the hardware has it."""
    cuda_graphs: Annotated[bool | None, Clearable] = None
    """Run inference and updates as CUDA graphs, or fail. By default they are used wherever they work."""
    compile: Annotated[bool | None, Clearable] = None
    """Compile an on-policy update for the CPU first, or fail. By default it is done in the background, and
    not at all for a serial run, a recurrent network, or a learner whose several threads fill the CPUs."""
    replay_device: Annotated[Literal["auto", "learner", "cpu"], AnyCase] = "auto"
    """Where a replay or a dataset lies. auto takes the learner's GPU, if that has ample memory free."""
    pin_cpus: bool = True
    """Keep each worker on CPUs of its own, where the run is granted enough and fills them."""
    learner_threads: Annotated[Few | None, Clearable] = None
    """The learner's torch threads: by default the CPUs that sampling leaves."""
    learners: Few = 1
    """Learner processes that share each batch, with a GPU each if there are any."""
    ray: Annotated[str | None, OffIfNone] = None
    """Sample on the Ray cluster at this address, or on a private one with local. Envs are then per node."""
    node_timeout: Positive = 600
    """Seconds to wait when that cluster has no sampling node."""
    serial: bool = False
    """Run everything in one process and one thread, for a debugger."""
    deterministic: bool = False
    """Give the same weights, to the bit, on every CPU run, with or without serial."""
    profile: bool = False
    """Write what every process did in the last seconds to profile.json, which Perfetto opens."""

    @property
    def acting_devices(self) -> tuple[str, ...]:
        """Where the policy acts. Workers take their CPUs, since a CUDA context in each would fill a GPU."""
        is_in_workers = self.inference == "local" and not (self.serial or self.simulator)
        return self.inference_devices or ("cpu" if is_in_workers else self.device,)


class EvaluationSettings(Settings):
    """Greedy evaluation beside training."""

    eval_every: Annotated[Count | None, Clearable] = None
    """Evaluate each time this many steps have passed, and at the end. The best becomes best.pt."""
    eval_episodes: Many = 10
    """Episodes in each evaluation."""
    eval_env: Annotated[Importable | None, Clearable] = None
    """Another env with the same spaces, to evaluate on."""
    eval_env_kwargs: JsonObject = {}
    """A JSON object for its constructor, on top of env_kwargs."""
    eval_envs: JsonObject = {}
    """Further envs to evaluate on: names to kwargs on top of env_kwargs, in which "env" names another."""
    eval_metric: str = "mean_return"
    """What picks best.pt: a key of evaluations.jsonl, with a - before it if less is better."""
    eval_target: Annotated[Number | None, Clearable] = None
    """Stop once eval_metric is this good."""


class SurvivalSettings(Settings):
    """Checkpoints and faults."""

    checkpoint_seconds: Positive = 60
    """Time between checkpoints."""
    keep_checkpoints: Count = 3
    """How many of the latest checkpoints to keep, beside the best and the milestones."""
    milestone_every: Annotated[Count | None, Clearable] = None
    """Also keep a checkpoint, for good, each time this many steps have passed."""
    step_timeout: Positive = 120
    """Seconds before an env counts as hung."""
    start_timeout: Positive = 1800
    """Seconds that a vector env or a simulator may take to be built and to make its first step."""
    update_timeout: Annotated[Positive | None, Clearable] = None
    """Seconds before an update or an inference call counts as hung: by default 900 with no gradient step."""
    outage_timeout: Weight = 900
    """Seconds to keep trying an env that has worked, and now cannot be built or stepped."""
    max_restarts: Whole = 20
    """Give up after more recoveries than this in ten minutes."""


GROUPS: dict[str, type[Settings]] = {
    "run": RunSettings,
    "env": EnvSettings,
    "placement": PlacementSettings,
    "learning": LearningSettings,
    "replay": ReplaySettings,
    "model": ModelSettings,
    "policies": ManyPolicySettings,
    "evaluation": EvaluationSettings,
    "survival": SurvivalSettings,
}
# --help shows these first.
EVERYDAY = (
    "env",
    "algo",
    "config",
    "run_dir",
    "total_steps",
    "num_workers",
    "num_envs",
    "device",
    "seed",
    "serial",
)


class Config(
    SurvivalSettings,
    EvaluationSettings,
    ManyPolicySettings,
    ModelSettings,
    ReplaySettings,
    LearningSettings,
    PlacementSettings,
    EnvSettings,
    RunSettings,
):
    """All settings, flat. Those that are left out come from the config file, the presets or the defaults.

    An algorithm's own settings are given and read as the others are.
    """

    model_config = ConfigDict(extra="allow")

    def __init__(self, /, **settings: Any) -> None:
        self._validate(settings)
        # A file or a run may yet name the algorithm. Its settings are then checked as the run starts.
        may_wait = "algo" not in settings and (self.config or self.run_dir)
        if not (may_wait and all(isinstance(each, int | float | str) for each in self.own.values())):
            self.own.update(self._checked(self.own))

    @classmethod
    def stored(cls, settings: dict[str, Any]) -> Self:
        """Takes the algorithm's own settings on trust, so that a run opens without that algorithm."""
        config = cls.__new__(cls)
        config._validate(settings)
        return config

    @property
    def own(self) -> dict[str, Any]:
        """The values that it has of the algorithm's own settings."""
        assert self.model_extra is not None
        return self.model_extra

    @property
    def schedules(self) -> dict[str, Schedule]:
        """The settings that have one."""
        return {name: value for name, value in self if isinstance(value, Schedule)}

    @model_serializer(mode="wrap")
    def _with_schedules(self, dump: Any, how: SerializationInfo) -> Any:
        dumped = dump(self)
        kept = {name: each for name, each in self.schedules.items() if name in dumped}
        return dumped | {name: str(each) if how.mode_is_json() else each for name, each in kept.items()}

    def given(self) -> dict[str, Any]:
        """The settings that were passed, as against defaulted."""
        return self.model_dump(exclude_unset=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with these changes. Another algorithm keeps only those own settings that it has too."""
        changed = self.stored(self.given() | changes)
        if self.own and "algo" in self.model_fields_set and changed.algo != self.algo:
            lost = self.own.keys() - own_fields(changed.algo).keys() - changes.keys()
            return type(self)(**changed.model_dump(exclude_unset=True, exclude=lost))
        return type(self)(**changed.given()) if changed.own.keys() & changes.keys() else changed

    def completed(self) -> Self:
        """A copy with every one of the algorithm's own settings, checked."""
        defaults = {name: field.default for name, field in own_fields(self.algo).items()}
        return self.stored(self.given() | self._checked(defaults | self.own))

    def _validate(self, settings: dict[str, Any]) -> None:
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise SettingsError(explain(error)) from None

    def _checked(self, own: dict[str, Any]) -> dict[str, Any]:
        if not own:  # and so there is no need to import the algorithm, and torch with it
            return {}
        try:
            checked = model_of(import_algorithm(self.algo))(**own)
            return {name: value for name, value in checked if name in own}
        except ValidationError as error:
            raise SettingsError(explain(error, list(own_fields(self.algo)))) from None


def own_fields(algo: str) -> dict[str, FieldInfo]:
    """The settings that an algorithm declares. It is imported to find them."""
    fields = model_of(import_algorithm(algo)).model_fields
    for name in fields:
        if name in Config.model_fields or hasattr(Config, name) or name == "help":
            raise SettingsError(f"--algo {algo} declares the setting {name!r}, but that name is taken")
    return fields


def flag(name: str) -> str:
    """A setting's name as the command line spells it."""
    return "--" + name.replace("_", "-")


def explain(error: ValidationError, own_names: Sequence[str] = ()) -> str:
    """One line for each setting that was refused."""
    lines = []
    for problem in error.errors():
        name = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            lines.append(f"unknown setting {name!r}{nearest(name, [*Config.model_fields, *own_names])}")
        elif problem["type"] == "string_pattern_mismatch":
            lines.append(
                f"{name} cannot be {problem['input']!r}: use {Config.model_fields[name].description}"
            )
        else:
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            value = problem["input"]
            given = (
                getattr(value, "text", None)
                or (f"{value:,f}" if isinstance(value, Decimal) else repr(value))[:200]
            )
            lines.append(f"{name} cannot be {given}: {reason}")
    return "\n".join(lines)
