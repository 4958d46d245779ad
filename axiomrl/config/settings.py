"""Every built-in setting: its type, traits, default and help. The flags and the docs are made from this.

They are defined here, and not beside their readers, so that neither --help nor a worker loads torch.
"""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, SerializationInfo, ValidationError, model_serializer
from pydantic.fields import FieldInfo

from axiomrl.config.other_names import nearest_setting
from axiomrl.config.own_settings import import_algorithm, model_of
from axiomrl.config.schedules import Schedule, Scheduled
from axiomrl.config.traits import Excludes, Follows, Needs, Trait, Unused
from axiomrl.config.types import (
    BUILT_IN_ALGORITHMS,
    AlgorithmName,
    AnyCase,
    AsPath,
    AsTyped,
    Clearable,
    CoreName,
    Count,
    Few,
    Fraction,
    Hyphenated,
    Importable,
    JsonObject,
    Kwargs,
    Many,
    ManyOrNone,
    NamedEnvs,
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
from axiomrl.errors import SettingsError

Device = Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$"), AnyCase]


class Settings(BaseModel):
    """A group of settings, which is frozen and refuses unknown names."""

    # Most groups, and most processes, never check a value. So a validator is built only on first use.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


Group = TypeVar("Group", bound=Settings)
Rule = TypeVar("Rule")
GROUPS: dict[str, type[Settings]] = {}  # by their titles in --help


def group(title: str, *traits: Trait) -> Callable[[type[Group]], type[Group]]:
    """Makes a class a section of --help, and gives these traits to all of its settings."""

    def register(settings: type[Group]) -> type[Group]:
        for field in settings.model_fields.values():
            field.metadata = [*field.metadata, *traits]
        GROUPS[title] = settings
        return settings

    return register


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def unused_without(name: str, value: str = "") -> Unused:
    """For a setting that has an effect only if that other one is set, or has that value."""
    if value:
        return Unused(lambda config: getattr(config, name) != value, f"there is no {flag(name)} {value}")
    return Unused(lambda config: not is_set(config, name), f"there is no {flag(name)}")


@group("run")
class RunSettings(Settings):
    """What to train, where to keep it, and when to stop."""

    algo: Annotated[AlgorithmName, Trait.EVERYDAY, Trait.LIFELONG, Trait.NAMES_CODE] = Field(
        default="appo", description=f"{', '.join(BUILT_IN_ALGORITHMS)}, or your own as file.py:Class."
    )
    config: Annotated[PathText | None, Trait.EVERYDAY, Trait.TRANSIENT] = None
    """A preset's name, or a YAML or JSON file of settings."""
    run_dir: Annotated[PathText | None, Trait.EVERYDAY, Trait.TRANSIENT] = None
    """Where the run lives: by default a new folder under runs/. An existing run resumes."""
    total_steps: Annotated[Count, Trait.EVERYDAY, Trait.MINOR] = 500_000
    """Stop after this many agent steps."""
    max_seconds: Annotated[Positive | None, Clearable, Trait.MINOR] = None
    """Stop after this much training time in this start."""
    target_return: Annotated[Number | None, Clearable, Trait.MINOR] = None
    """Stop at this return: of an evaluation if there are any, or else of the recent episodes."""
    seed: Annotated[Whole, Trait.EVERYDAY] = 0
    """The seed of everything."""
    label: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """What legends and tables call this run's arm of an experiment."""
    init_from: Annotated[PathText | None, Trait.LIFELONG] = None
    """A run whose latest weights this new run starts from."""
    init_parts: Annotated[tuple[str, ...], OneOrMany, Needs("init_from")] = ()
    """Take only what fits of these: all, actor, critic, encoder, normalizers, or the names of modules."""
    reopen_exploration: Annotated[
        bool, Needs("init_from"), Excludes(head="only your head knows where its noise is")
    ] = False
    """Give those weights the noise of initial_std again, and flatten their choices."""
    no_code: Annotated[bool, Trait.TRANSIENT] = False
    """Refuse any code that a run, a dataset or a config file names, and that this command does not."""
    trust_code: Annotated[bool, Trait.TRANSIENT] = False
    """Run the code that somebody else's run or dataset names. no_code overrides it."""
    callbacks: Annotated[tuple[Importable, ...], OneOrMany, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = ()
    """Callback classes, or functions that are called with each report, as file.py:name."""
    wandb: Annotated[str | None, Clearable, Trait.MINOR] = None
    """Also log to this Weights & Biases project."""


@group("env")
class EnvSettings(Settings):
    """The environment."""

    env: Annotated[
        Importable, Trait.EVERYDAY, Trait.LIFELONG, Trait.CHANGES_TASK, Trait.NAMES_CODE, Trait.NAMES_ENV
    ] = "CartPole-v1"
    """A Gymnasium id, module:Id-v0, module:callable or file.py:callable."""
    env_kwargs: Annotated[Kwargs, Trait.CHANGES_TASK, Trait.REACHES_CODE] = {}
    """A JSON object for the env's constructor. ${NAME} in a text reads that environment variable."""
    tasks: Annotated[
        NamedEnvs,
        Trait.CHANGES_TASK,
        Trait.NAMES_CODE,
        Trait.NAMES_ENV,
        Trait.REACHES_CODE,
        Excludes(
            simulator="a simulator's envs cannot change their task",
            population="no one return could rank the members",
            hindsight="each task would need a compute_reward of its own",
            dataset="a dataset does not say which task an episode is of",
        ),
    ] = {}
    """Envs to train one policy on: names to kwargs on top of env_kwargs, in which "env" names another."""
    task_weights: Annotated[JsonObject, Needs("tasks")] = {}
    """Tasks' names to weights, which set their shares of the steps. A task that is left out has 1."""
    wrappers: Annotated[
        tuple[Importable, ...], OneOrMany, Trait.CHANGES_TASK, Trait.NAMES_CODE, Trait.ALWAYS_CODE
    ] = ()
    """Wrappers to put around each env, innermost first, as module:callable or file.py:callable."""
    preprocess: Annotated[bool, Trait.CHANGES_TASK] = True
    """Let an id's family prepare the env, as atari does its frames. Off, it is as Gymnasium makes it."""
    mask_method: bool = True
    """Take action masks from the env's action_masks(), if it has that method."""
    mask_key: Annotated[str, Field(min_length=1), NullIsNone, Trait.MINOR] = "auto"
    """The key of the action mask in the observation or the info, or the method that gives it; or none."""
    finite_horizon: Annotated[bool, Trait.CHANGES_TASK] = False
    """Take the env's time limit as a true end, and bootstrap no value there, as an env may declare."""
    wrapper_statistics: Annotated[bool, Trait.MINOR] = False
    """Accept a wrapper that keeps running statistics, although no checkpoint or export holds them."""
    num_envs: Annotated[Many, Trait.EVERYDAY] = 64
    """Envs in all."""
    vectorize: Annotated[Literal["auto", "native", "loop"], AnyCase, Trait.MINOR] = "auto"
    """Step the env's own vector implementation, or loop over single envs."""
    autoreset: Annotated[Literal["auto", "next-step", "same-step", "disabled"], Hyphenated] = "auto"
    """When a vector env starts an episode after another. One that does not declare it needs this."""
    stagger: bool = True
    """Cut one early episode of each env short, so that they do not run in lockstep."""
    sum_info: Annotated[tuple[str, ...], OneOrMany, Trait.MINOR] = ()
    """Keys of the step's info, or patterns such as reward_*, to add up over each episode as info/KEY/sum."""
    info_fields: Annotated[tuple[str, ...], OneOrMany, Trait.MINOR, Trait.LIFELONG, Excludes("dataset")] = ()
    """Keys of numbers in every step's info, for your own loss or algorithm to read as batch["info/KEY"]."""
    frame_skip: Count = 1
    """Frames that the env simulates per step. Only scales the frames shown."""
    frame_stack: Annotated[Few, Trait.LIFELONG] = 1
    """Frames that the env stacks along an image's first axis. Replay then stores each once."""


@group("placement", Trait.MINOR)
class PlacementSettings(Settings):
    """Where it runs. None of these changes what is learned from."""

    num_workers: Annotated[
        Few | None,
        Clearable,
        Trait.EVERYDAY,
        Trait.PER_NODE,
        Follows("serial", "num_envs", "ray", "simulator"),
    ] = None
    """Rollout processes: by default as many as fit the granted CPUs."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), AnyCase, Trait.EVERYDAY] = "auto"
    """auto, cpu, cuda or cuda:N."""
    simulator: Annotated[bool | None, Clearable, Follows("ray"), Excludes("self_play")] = None
    """Step one batched simulator in the learner's process, with no workers: by default if it has tensors."""
    inference: Annotated[
        Literal["auto", "central", "local"],
        AnyCase,
        Trait.PER_NODE,
        Follows(
            "serial", "simulator", "ray", "num_workers", "device", "inference_workers", "inference_devices"
        ),
    ] = "auto"
    """Act in one batching process, or in each worker, on its CPU."""
    inference_workers: Annotated[
        Few | None,
        Clearable,
        Trait.PER_NODE,
        Follows("serial", "ray", "num_workers", "num_envs", "device", "inference", "inference_devices"),
    ] = None
    """Central inference processes: by default one, and on a GPU with images one for each 12 workers."""
    inference_devices: Annotated[tuple[Device, ...], OneOrMany, Follows("device")] = ()
    """cpu, cuda or cuda:N, for those processes to take in turn; by default the learner's device."""
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16"], AnyCase] = "auto"
    """fp32 is exact. auto takes tf32 on a GPU, and bf16 for the Nature CNN where the hardware has it."""
    cuda_graphs: Annotated[bool | None, Clearable, Follows("device")] = None
    """Run inference and updates as CUDA graphs, or fail. By default they are used wherever they work."""
    compile: Annotated[bool | None, Clearable, Follows("device")] = None
    """Compile the gradient steps for the CPU from the first one on, or fail. By default they are compiled
    in a run of 1,000 or more, unless the network has convolutions or your own code."""
    replay_device: Annotated[
        Literal["auto", "learner", "cpu"], AnyCase, Follows("device", "replay_size", "dataset")
    ] = "auto"
    """Where a replay or a dataset lies. auto takes the learner's GPU, if that has ample memory free."""
    pin_cpus: bool = True
    """Keep each worker on CPUs of its own, where the run is granted enough and fills them."""
    learner_threads: Annotated[
        Few | None, Clearable, Follows("serial", "simulator", "learners", "ray", "num_workers", "device")
    ] = None
    """The learner's torch threads: by default the CPUs that sampling leaves."""
    learners: Annotated[Few, Follows("serial"), Excludes("serial", "population", "cuda_graphs")] = 1
    """Learner processes that share each batch, with a GPU each if there are any."""
    ray: Annotated[
        str | None,
        OffIfNone,
        Trait.FETCHES_CODE,
        Follows("serial"),
        Excludes("serial", "deterministic", "self_play", "simulator"),
    ] = None
    """Sample on the Ray cluster at this address, or on a private one with local. Envs are then per node."""
    node_timeout: Positive = 600
    """Seconds to wait when that cluster has no sampling node."""
    serial: Annotated[bool, Trait.EVERYDAY] = False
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


@group("batches")
class BatchSettings(Settings):
    """What the learner is given."""

    rollout: Many = 64
    """Rows per trajectory."""
    batch_size: Annotated[Many | None, Clearable] = None
    """Rows per learner batch: by default num_envs x rollout. From replay: rows per gradient step."""
    max_policy_lag: Annotated[
        Whole | None, Clearable, Trait.MINOR, Follows("ray", "num_envs", "rollout", "batch_size")
    ] = None
    """Mask rows acted more than this many batches ago: by default 4 times what the slots hold."""


@group("optimizer")
class OptimizerSettings(Settings):
    """The gradient steps. Each X also takes a schedule, such as 0.01..0 or file.py:function."""

    optimizer: Annotated[Literal["adam", "muon", "auto"], AnyCase] = "adam"
    """muon takes over the encoders' and cores' matrices. auto is muon for our MLPs up to 128 wide."""
    lr: Annotated[Positive, Scheduled, Trait.TUNABLE, Trait.READ_BY_HOST] = 1e-3
    """The learning rate."""
    lr_schedule: Annotated[Literal["constant", "linear", "kl"], AnyCase] = "linear"
    """linear falls to 0 at total_steps; kl steers towards kl_target."""
    kl_target: Annotated[
        Positive, Scheduled, Trait.TUNABLE, Trait.READ_BY_HOST, unused_without("lr_schedule", "kl")
    ] = 0.01
    """The KL divergence from the acting policy that the kl schedule aims for."""
    max_grad_norm: Annotated[Positive, Scheduled, Trait.TUNABLE] = 1.0
    """Longer gradients are scaled down to this norm."""


@group("learning", Trait.OF_ALGORITHMS)
class LearningSettings(Settings):
    """The update. Each X also takes a schedule, such as 0.01..0 or file.py:function."""

    minibatches: Many = 8
    """Gradient steps per pass over a batch."""
    epochs: Annotated[Few, Trait.TUNABLE] = 2
    """Passes over a batch."""
    recompute_every: Annotated[Few | None, Clearable] = None
    """Work the advantages out again, with the critic as it then is, after each so many epochs."""
    kl_stop: Annotated[Positive | None, Clearable, Scheduled] = None
    """End an update's epochs once the KL divergence from the acting policy is above this."""
    gamma: Annotated[Fraction, Scheduled, Trait.TUNABLE, Trait.HORIZON] = 0.99
    """The discount."""
    gae_lambda: Annotated[Fraction, Scheduled, Trait.TUNABLE, Trait.HORIZON] = 0.99
    """The lambda of GAE and of V-trace."""
    clip: Annotated[Positive, Scheduled, Trait.TUNABLE] = 0.2
    """How far appo and ppo let the probability ratio move."""
    entropy_weight: Annotated[Weight, Scheduled, Trait.TUNABLE] = 0.01
    """The weight of the entropy bonus."""
    value_weight: Annotated[Weight, Scheduled, Trait.TUNABLE] = 0.5
    """The weight of the value loss."""
    extra_loss: Annotated[Importable | None, Clearable, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = None
    """A function whose result is added to the loss, as module:function or file.py:function."""
    reward_clip: Annotated[Positive | None, Clearable, Scheduled, Trait.SHAPES_REWARDS] = None
    """Learn from rewards clipped to this size. Reported returns stay the env's own."""
    curiosity: Annotated[Literal["none", "rnd"], AnyCase, NullIsNone, Trait.LIFELONG, Trait.FEATURE] = "none"
    """Add a reward for new observations to an on-policy algorithm's. Reported returns stay the env's own."""
    curiosity_weight: Annotated[Weight, Scheduled, Trait.TUNABLE, unused_without("curiosity")] = 1
    """How much novelty counts, where the env's return counts 1 in any units. It fades late in the run."""
    imitate: Annotated[
        PathText | None,
        Clearable,
        Trait.FEATURE,
        Trait.CHANGES_TASK,
        Trait.FETCHES_CODE,
        Excludes(tasks="a dataset does not say which task an episode is of"),
    ] = None
    """A dataset. An on-policy algorithm is paid for steps that a discriminator takes for the dataset's."""
    imitate_actions: Annotated[bool, Needs("imitate")] = True
    """Judge an observation with its action, as GAIL does. Off, it is judged with the next one, as in AMP."""
    imitate_weight: Annotated[Fraction, Scheduled, Needs("imitate")] = 1
    """That reward's share. The rest is the env's, in units of its usual size."""
    cost_key: Annotated[
        str | None,
        Clearable,
        Trait.FEATURE,
        Trait.CHANGES_TASK,
        Needs("cost_limit"),
        Excludes(population="members are ranked by one number, and not by a return within a limit"),
    ] = None
    """The key of a cost in every step's info, whose sum over an episode is to stay under cost_limit."""
    cost_limit: Annotated[Weight | None, Clearable, Trait.CHANGES_TASK, Needs("cost_key")] = None
    """The most that an episode may cost on average. best.pt is the best checkpoint that keeps it."""
    cost_gains: Annotated[
        tuple[Weight, ...], OneOrMany, Field(min_length=3, max_length=3), Needs("cost_key")
    ] = (0.1, 0.01, 0.1)
    """The proportional, integral and derivative gains of the cost's multiplier, for each update."""
    symmetry: Annotated[Importable | None, Clearable, Trait.FEATURE, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = (
        None
    )
    """A function that mirrors a batch of observations and actions, as file.py:function."""
    symmetry_samples: Annotated[bool, Needs("symmetry")] = True
    """Learn from each step's mirror image as a further sample."""
    symmetry_loss: Annotated[Weight, Trait.FEATURE, Needs("symmetry")] = 0
    """The weight of a loss on the difference between the policy and its mirror image."""
    teacher: Annotated[Importable | None, Clearable, AsPath, Trait.FEATURE, Trait.NAMES_CODE] = None
    """What dagger imitates: a run, or a function from an observation to an action as file.py:function."""
    teacher_keys: Annotated[JsonObject, Needs("teacher")] = {}
    """Observation keys that a run which teaches was trained on, to this env's keys that hold the same."""


@group("replay", Trait.OF_ALGORITHMS)
class ReplaySettings(Settings):
    """Learning from replay or from a dataset."""

    replay_size: Count = 1_000_000
    """Rows that the replay holds."""
    replay_ratio: Annotated[Positive, Field(le=10_000), Scheduled, Trait.READ_BY_HOST] = 1
    """Gradient steps per env step."""
    learning_starts: Whole = 1000
    """Steps of random actions before the first gradient step."""
    actor_warmup: Whole = 0
    """The actor stays as it is for so many of its gradient steps, and speeds up over as many again. With
    this, the first steps are the actor's own, and not random. --init-from sets it."""
    n_step: Few = 1
    """Rewards to sum before a value is bootstrapped."""
    burn_in: Annotated[Whole, Field(le=10_000), unused_without("rnn")] = 8
    """Steps that bring a stored recurrent state up to date, before the steps that are learned from."""
    prioritized: bool = False
    """Draw rows with large errors more often."""
    hindsight: Annotated[bool, Trait.FEATURE, Excludes("history", "last_action", "simulator")] = False
    """Also learn as if a goal that was reached later had been the wanted one. The env has compute_reward."""
    hindsight_share: Annotated[Fraction, Scheduled, Trait.READ_BY_HOST, unused_without("hindsight")] = 0.8
    """The share of rows whose goal is replaced."""
    target_rate: Annotated[Positive, Field(le=1), Scheduled] = 0.005
    """Tau of Polyak averaging: how far a target network moves at each gradient step."""
    exploration_share: Positive = 0.2
    """The share of the run over which the random actions of Q-learning become rare."""
    final_exploration: Annotated[Fraction, Scheduled, Trait.READ_BY_HOST] = 0.02
    """Their chance from then on."""
    save_replay: Annotated[bool, Trait.MINOR] = True
    """Keep the replay in the run's folder, so that a resume need not fill it again."""
    dataset: Annotated[PathText | None, Clearable, Trait.FEATURE, Trait.CHANGES_TASK, Trait.FETCHES_CODE] = (
        None
    )
    """A Minari id or an .npz file, for bc, iql or cql, or to fill a share of a replay's minibatches."""
    clip_dataset: Annotated[bool, Needs("dataset", "imitate")] = False
    """Clip the dataset's Box actions to their bounds, as its env did, and do not refuse those beyond."""
    dataset_share: Annotated[Fraction, unused_without("dataset")] = 0.5
    """The share of a replay algorithm's minibatches that comes from the dataset."""
    expectile: Annotated[Fraction, Scheduled] = 0.7
    """iql values a state by this expectile of its actions' values."""
    advantage_scale: Annotated[Weight, Scheduled] = 3
    """How strongly iql prefers the better actions. At 0 it clones them all."""


@group("model", Trait.LIFELONG)
class ModelSettings(Settings):
    """The network. A run keeps these for life."""

    encoder: Annotated[Importable, Trait.NAMES_CODE] = "auto"
    """nature (auto), resnet, minatar or mlp for images, set for entities, or your own as file.py:Class."""
    encoder_kwargs: Annotated[JsonObject, Trait.REACHES_CODE] = {}
    """A JSON object for the constructor of your own encoder, or of set."""
    obs_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """The observation keys that the network reads, beside critic_keys: by default all."""
    embed_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that hold integer ids, each of which gets a learned vector. A grid then gets a CNN."""
    embed_size: Annotated[Width, unused_without("embed_keys")] = 16
    """The length of those vectors."""
    unnormalized_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that normalize_obs leaves out. Pixels then go from 0 to 1, as pretrained nets want."""
    raw_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that reach the encoder as they are: not normalised, scaled or one-hot coded."""
    history: Annotated[
        int, Field(ge=1, le=1000), AsTyped, Excludes(frame_stack="this env stacks its frames itself")
    ] = 1
    """The network sees this many of the latest observations, stacked along a new first axis."""
    last_action: bool = False
    """The network also sees its last action, and the reward that followed it."""
    observe_task: Annotated[bool, Needs("tasks")] = False
    """Tell the network which of the tasks it plays, as a further one-hot input."""
    hidden: Annotated[tuple[Width, ...], OneOrMany] = (64, 64)
    """The MLP's layer sizes."""
    activation: Annotated[Literal["tanh", "relu", "elu"], AnyCase] = "tanh"
    """The MLP's activation."""
    layer_norm: bool = False
    """Put a layer norm before the activations of our MLPs and CNNs, apart from those in residual blocks."""
    critic_layer_norm: bool = False
    """Put such layer norms into the critics, also if the actor has none."""
    critic: Annotated[Literal["shared", "separate", "central"], AnyCase] = "separate"
    """Whether the critic shares the actor's encoder and core. A central one sees all agents."""
    critic_hidden: Annotated[tuple[Width, ...] | None, ManyOrNone] = None
    """The layer sizes of the critic's MLP: by default those of hidden."""
    critic_encoder: Annotated[Importable | None, Clearable, Trait.NAMES_CODE] = None
    """The critic's encoder: by default of the actor's kind."""
    critic_encoder_kwargs: Annotated[JsonObject, Trait.REACHES_CODE] = {}
    """A JSON object for its constructor. Without critic_encoder, it goes on top of encoder_kwargs."""
    critic_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys to hide from the actor, for a separate critic alone; nested ones as outer.inner."""
    policies: Annotated[JsonObject, Trait.FOR_TEAMS] = {}
    """Agents' names, or patterns such as red_*, to policies' names. Others share one where they can."""
    rnn: Annotated[CoreName, Trait.NAMES_CODE] = "none"
    """The recurrent core: none, gru, lstm, mingru, transformer, or your own as file.py:Class."""
    rnn_size: Annotated[Width, unused_without("rnn")] = 64
    """The recurrent core's width."""
    rnn_kwargs: Annotated[JsonObject, Trait.REACHES_CODE, unused_without("rnn")] = {}
    """A JSON object for the constructor of your own core, or the transformer's window, layers and heads."""
    head: Annotated[Importable | None, Clearable, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = None
    """Your own distribution of actions, as file.py:Class, for a policy with an actor and a critic."""
    head_kwargs: Annotated[JsonObject, Trait.REACHES_CODE, Needs("head")] = {}
    """A JSON object for its constructor."""
    initial_std: Positive = 0.5
    """Exploration noise of Box actions at the start, where the bounds are -1 and 1. td3 keeps it."""
    std_speed: Positive = 4
    """How much faster than other weights that noise is learned. Runs of few updates need it above 1."""
    squash: Annotated[Literal["tanh", "clip"], AnyCase] = "tanh"
    """How an algorithm with a replay bounds its greedy Box action. One that starts from the actor of bc, iql
    or an on-policy run gets clip, and so acts as that did."""
    normalize_obs: bool = True
    """Normalise Box observations by their running mean and deviation."""
    normalize_returns: bool = True
    """Have the critic predict returns normalised by their running mean and deviation."""

    def of_critic(self) -> Self:
        """A copy whose encoder, encoder_kwargs, hidden and layer_norm are the critic's."""
        inherited = {} if self.critic_encoder else self.encoder_kwargs
        changes = {
            "encoder": self.critic_encoder or self.encoder,
            "encoder_kwargs": inherited | self.critic_encoder_kwargs,
            "hidden": self.hidden if self.critic_hidden is None else self.critic_hidden,
            "layer_norm": self.layer_norm or self.critic_layer_norm,
        }
        return self.model_copy(update=changes)

    def has_users_code(self) -> bool:
        """Whether a part of the network is a class of the user's."""
        return bool(self.head) or any(":" in (getattr(self, name) or "") for name in NETWORK_CODE)

    def has_plain_network(self) -> bool:
        """Whether it has only our MLP, CNNs, cores and heads, whose cost and weights are known."""
        return not self.has_users_code() and "set" not in (self.encoder, self.critic_encoder)


# The settings that can name a class of the user's as a part of the network.
NETWORK_CODE = [
    name for name, field in ModelSettings.model_fields.items() if Trait.NAMES_CODE in field.metadata
]


@group("policies")
class ManyPolicySettings(Settings):
    """Teams, self-play and populations."""

    team_reward: Annotated[Fraction, Trait.SHAPES_REWARDS, Trait.FOR_TEAMS] = 0
    """The share of each agent's reward that is its team's mean. Reported returns stay the env's own."""
    lockstep: bool = False
    """Give every agent a row at every step, also while it is absent, as qmix needs."""
    self_play: Annotated[
        bool,
        Trait.LIFELONG,
        Excludes(
            population="members that play themselves cannot be ranked",
            deterministic="--serial alone repeats exactly",
        ),
    ] = False
    """Also play against frozen past versions, and most often those that win."""
    keep_opponents: Annotated[Few, unused_without("self_play")] = 10
    """How many past versions to keep."""
    opponent_every: Annotated[Count | None, Clearable, Trait.MINOR, unused_without("self_play")] = None
    """Steps between two of them: by default a twentieth of the run."""
    opponent_share: Annotated[Fraction, unused_without("self_play")] = 0.5
    """The share of episodes against a past version, and not the current one."""
    population: Annotated[Few, Trait.LIFELONG] = 1
    """Train this many members at once. The worst copy the best, and vary their settings."""
    population_ranges: Annotated[JsonObject, unused_without("population")] = {}
    """Learning settings to [lowest, highest]: by default lr and entropy_weight, around their values."""
    population_metric: Annotated[str, unused_without("population")] = "episode_return"
    """What ranks them: episode_return, episode_length or info/KEY, with a - before it if less is better."""
    population_every: Annotated[Count | None, Clearable, Trait.MINOR, unused_without("population")] = None
    """Steps, of all members, between two rankings: by default a twentieth of the run."""


@group("evaluation", Trait.MINOR)
class EvaluationSettings(Settings):
    """Evaluation beside training."""

    eval_every: Annotated[Count | None, Clearable] = None
    """Evaluate each time this many steps have passed, and at the end. The best becomes best.pt."""
    eval_episodes: Annotated[Many, unused_without("eval_every")] = 10
    """Episodes in each evaluation, and as many again by sampling if the policy samples."""
    eval_env: Annotated[
        Importable | None,
        Clearable,
        Trait.CHANGES_EVALUATION,
        Trait.NAMES_CODE,
        Trait.NAMES_ENV,
        Needs("eval_every"),
    ] = None
    """Another env with the same spaces, to evaluate on."""
    eval_env_kwargs: Annotated[Kwargs, Trait.CHANGES_EVALUATION, Trait.REACHES_CODE, Needs("eval_every")] = {}
    """A JSON object for its constructor, on top of env_kwargs."""
    eval_envs: Annotated[
        NamedEnvs,
        Trait.CHANGES_EVALUATION,
        Trait.NAMES_CODE,
        Trait.NAMES_ENV,
        Trait.REACHES_CODE,
        Needs("eval_every"),
    ] = {}
    """Further envs to evaluate on: names to kwargs on top of env_kwargs, in which "env" names another."""
    eval_metric: Annotated[str, Needs("eval_every")] = "mean_return"
    """What picks best.pt: a key of evaluations.jsonl, with a - before it if less is better."""
    eval_target: Annotated[Number | None, Clearable, Needs("eval_every")] = None
    """Stop once eval_metric is this good."""


@group("survival", Trait.MINOR)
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


class Config(
    SurvivalSettings,
    EvaluationSettings,
    ManyPolicySettings,
    ModelSettings,
    ReplaySettings,
    LearningSettings,
    OptimizerSettings,
    BatchSettings,
    PlacementSettings,
    EnvSettings,
    RunSettings,
):
    """All settings, flat. Those that are left out come from the config file, the presets or the defaults.

    An algorithm's own settings are given and read as the others are.
    """

    model_config = ConfigDict(extra="allow")
    legacy: ClassVar[bool] = False  # no setting: copies of an earlier dqn.py read it, also in stored runs

    def __init__(self, /, **settings: Any) -> None:
        self._validate(settings)
        # A file or a run may yet name the algorithm. Its settings are then checked as the run starts.
        may_wait = "algo" not in settings and (self.config or self.run_dir)
        if not (may_wait and all(isinstance(value, int | float | str) for value in self.own.values())):
            self.own.update(self._checked(self.own))

    @classmethod
    def stored(cls, settings: dict[str, Any]) -> Self:
        """Takes the algorithm's own settings on trust, so that a run opens without that algorithm."""
        config = cls.__new__(cls)
        config._validate(settings)
        return config

    @property
    def own(self) -> dict[str, Any]:
        assert self.model_extra is not None
        return self.model_extra

    def consent(self) -> dict[str, Any]:
        """no_code and trust_code, which only a command may say, and nothing that is stored."""
        return {"no_code": self.no_code, "trust_code": self.trust_code}

    @property
    def is_offline(self) -> bool:
        """Whether the run learns from a dataset alone, and so samples nothing."""
        return bool(self.dataset) and import_algorithm(self.algo).learns_from == "dataset"

    @property
    def any_dataset(self) -> str | None:
        """The dataset that it learns from or imitates. No algorithm does both."""
        return self.dataset or self.imitate

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The keys of a step's info whose numbers become fields of a batch."""
        return tuple(dict.fromkeys([*self.info_fields, *filter(None, [self.cost_key])]))

    @property
    def schedules(self) -> dict[str, Schedule]:
        return {name: value for name, value in self if isinstance(value, Schedule)}

    @model_serializer(mode="wrap")
    def _with_schedules(self, dump: Any, how: SerializationInfo) -> Any:
        dumped = dump(self)
        kept = {name: schedule for name, schedule in self.schedules.items() if name in dumped}
        return dumped | (
            {name: str(schedule) for name, schedule in kept.items()} if how.mode_is_json() else kept
        )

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


def fields_of(algo: str = "") -> dict[str, FieldInfo]:
    """The built-in settings, and the own settings of that algorithm if one is named."""
    built_in = {name: field for group in GROUPS.values() for name, field in group.model_fields.items()}
    return built_in | (own_fields(algo) if algo else {})


def having(*traits: object, algo: str = "") -> list[str]:
    """The names of the settings that have all of these traits."""
    fields = fields_of(algo).items()
    return [name for name, field in fields if all(trait in field.metadata for trait in traits)]


def declared(kind: type[Rule], algo: str = "") -> dict[str, Rule]:
    """The rules of that class in the settings' annotations, by the settings' names."""
    fields = fields_of(algo).items()
    return {name: rule for name, field in fields for rule in field.metadata if isinstance(rule, kind)}


def is_set(config: Config, name: str) -> bool:
    return getattr(config, name) != Config.model_fields[name].default


def explain(error: ValidationError, own_names: Sequence[str] = ()) -> str:
    """One line for each setting that was refused."""
    lines = []
    for problem in error.errors():
        name = str(problem["loc"][0])
        value = problem["input"]
        if problem["type"] == "extra_forbidden":
            lines.append(
                f"unknown setting {name!r}{nearest_setting(name, [*Config.model_fields, *own_names])}"
            )
        elif problem["type"] == "string_pattern_mismatch":
            lines.append(f"{name} cannot be {value!r}: use {Config.model_fields[name].description}")
        else:
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            text = f"{value:,f}" if isinstance(value, Decimal) else repr(value)
            lines.append(f"{name} cannot be {getattr(value, 'text', text[:200])}: {reason}")
    return "\n".join(lines)
