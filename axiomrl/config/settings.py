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
GROUPS: dict[str, type[Settings]] = {}  # by the names that --help takes


def group(title: str, *traits: Trait) -> Callable[[type[Group]], type[Group]]:
    """Makes a class a group of --help, and gives these traits to all of its settings."""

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
    """What to train, where to keep the run, and when to stop."""

    algo: Annotated[AlgorithmName, Trait.EVERYDAY, Trait.LIFELONG, Trait.NAMES_CODE] = Field(
        default="appo",
        description=f"The algorithm: {', '.join(BUILT_IN_ALGORITHMS)}, or your own as file.py:Class.",
    )
    config: Annotated[PathText | None, Trait.EVERYDAY, Trait.TRANSIENT] = None
    """The name of a preset, or a YAML or JSON file of settings."""
    run_dir: Annotated[PathText | None, Trait.EVERYDAY, Trait.TRANSIENT] = None
    """The run's folder, by default a new one under runs/. A run that is there resumes."""
    total_steps: Annotated[Count, Trait.EVERYDAY, Trait.MINOR] = 500_000
    """Stop after this many env steps. With several agents, each agent's steps count."""
    max_seconds: Annotated[Positive | None, Clearable, Trait.MINOR] = None
    """Stop after this many seconds of training. A resume starts the clock again."""
    target_return: Annotated[Number | None, Clearable, Trait.MINOR] = None
    """Stop once the mean return reaches this. With --eval-every, the evaluations' return counts, and
    otherwise that of the recent training episodes."""
    seed: Annotated[Whole, Trait.EVERYDAY] = 0
    """The seed of the envs, the network and all other randomness."""
    label: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """A name for this run's arm of an experiment, which plots and tables show."""
    init_from: Annotated[PathText | None, Trait.LIFELONG] = None
    """Start a new run from the latest weights of this run."""
    init_parts: Annotated[tuple[str, ...], OneOrMany, Needs("init_from")] = ()
    """Load only these parts of --init-from, and of them only the layers that fit: all, actor, critic,
    encoder, normalizers, or the names of modules."""
    reopen_exploration: Annotated[
        bool, Needs("init_from"), Excludes(head="only your head knows where its noise is")
    ] = False
    """Make the policy of --init-from explore again. The noise of Box actions goes back to --initial-std, and
    discrete actions become more random."""
    no_code: Annotated[bool, Trait.TRANSIENT] = False
    """Refuse any code that a run, a dataset or a config file names, unless this command names it too."""
    trust_code: Annotated[bool, Trait.TRANSIENT] = False
    """Run the code that somebody else's run or dataset names. --no-code overrides this flag."""
    callbacks: Annotated[tuple[Importable, ...], OneOrMany, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = ()
    """Callback classes, or functions to call with each line of metrics, as file.py:name."""
    wandb: Annotated[str | None, Clearable, Trait.MINOR] = None
    """Also log to this Weights & Biases project."""


@group("env")
class EnvSettings(Settings):
    """The env, its wrappers, and how it is stepped."""

    env: Annotated[
        Importable, Trait.EVERYDAY, Trait.LIFELONG, Trait.CHANGES_TASK, Trait.NAMES_CODE, Trait.NAMES_ENV
    ] = "CartPole-v1"
    """A Gymnasium id, module:Id-v0, module:callable or file.py:callable."""
    env_kwargs: Annotated[Kwargs, Trait.CHANGES_TASK, Trait.REACHES_CODE] = {}
    """Keyword arguments for the env's constructor. ${NAME} in a string reads that environment variable."""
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
    """Train one policy on several envs. Maps each task's name to keyword arguments that go on top of
    --env-kwargs. Among them, the key "env" names another env."""
    task_weights: Annotated[JsonObject, Needs("tasks")] = {}
    """Maps tasks' names to weights, which set their shares of the steps. A task that is left out has the
    weight 1."""
    wrappers: Annotated[
        tuple[Importable, ...], OneOrMany, Trait.CHANGES_TASK, Trait.NAMES_CODE, Trait.ALWAYS_CODE
    ] = ()
    """Wrappers to put around each env, innermost first, as module:callable or file.py:callable."""
    preprocess: Annotated[bool, Trait.CHANGES_TASK] = True
    """Apply the usual preprocessing for the env's family, such as Atari's frame stack. When this is off, the
    env is as Gymnasium makes it."""
    mask_method: bool = True
    """Take action masks from the env's action_masks(), if it has that method."""
    mask_key: Annotated[str, Field(min_length=1), NullIsNone, Trait.MINOR] = "auto"
    """The key of the action mask in the observation or the info, or the name of the method that returns the
    mask. With none, no mask is used."""
    finite_horizon: Annotated[bool, Trait.CHANGES_TASK] = False
    """Treat the env's time limit as a termination, so that no value is bootstrapped there."""
    wrapper_statistics: Annotated[bool, Trait.MINOR] = False
    """Accept a wrapper that keeps running statistics, although no checkpoint or export holds them."""
    num_envs: Annotated[Many, Trait.EVERYDAY] = 64
    """The number of parallel envs, over all workers."""
    vectorize: Annotated[Literal["auto", "native", "loop"], AnyCase, Trait.MINOR] = "auto"
    """native steps the env's own vector implementation, and loop steps single envs one after another."""
    autoreset: Annotated[Literal["auto", "next-step", "same-step", "disabled"], Hyphenated] = "auto"
    """The autoreset mode of a vector env. It is needed only if the env does not declare its mode."""
    stagger: bool = True
    """Cut one early episode of each env short, so that the envs' episodes do not all end together."""
    sum_info: Annotated[tuple[str, ...], OneOrMany, Trait.MINOR] = ()
    """Keys of the step's info to sum over each episode, or patterns such as reward_*. Each sum is logged as
    info/KEY/sum."""
    info_fields: Annotated[tuple[str, ...], OneOrMany, Trait.MINOR, Trait.LIFELONG, Excludes("dataset")] = ()
    """Keys of numbers in every step's info, which your own loss or algorithm can then read as
    batch["info/KEY"]."""
    frame_skip: Count = 1
    """The number of frames that the env simulates in one step. It skips none itself, and only scales the
    reported frames and the speed of videos."""
    frame_stack: Annotated[Few, Trait.LIFELONG] = 1
    """The number of frames that the env itself stacks along an image's first axis. A replay buffer then
    stores each frame once. To have frames stacked for you, use --history."""


@group("placement", Trait.MINOR)
class PlacementSettings(Settings):
    """The processes and devices that run the work. More workers than envs raise --num-envs."""

    num_workers: Annotated[
        Few | None,
        Clearable,
        Trait.EVERYDAY,
        Trait.PER_NODE,
        Follows("serial", "num_envs", "ray", "simulator"),
    ] = None
    """The number of processes that step envs. By default it suits the available CPUs."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$"), AnyCase, Trait.EVERYDAY] = "auto"
    """The learner's device: auto, cpu, cuda or cuda:N."""
    simulator: Annotated[bool | None, Clearable, Follows("ray"), Excludes("self_play")] = None
    """Step one batched simulator in the learner's process, with no workers. This is the default for a vector
    env that returns tensors."""
    inference: Annotated[
        Literal["auto", "central", "local"],
        AnyCase,
        Trait.PER_NODE,
        Follows(
            "serial", "simulator", "ray", "num_workers", "device", "inference_workers", "inference_devices"
        ),
    ] = "auto"
    """Where the policy acts. central batches all workers' requests in one process, and local runs the policy
    in each worker, on the CPU."""
    inference_workers: Annotated[
        Few | None,
        Clearable,
        Trait.PER_NODE,
        Follows("serial", "ray", "num_workers", "num_envs", "device", "inference", "inference_devices"),
    ] = None
    """The number of central inference processes. The default is one, or one for each 12 workers on a GPU with
    image observations."""
    inference_devices: Annotated[tuple[Device, ...], OneOrMany, Follows("device")] = ()
    """The devices that the inference processes take in turn, each cpu, cuda or cuda:N. The default is the
    learner's device."""
    precision: Annotated[Literal["auto", "fp32", "tf32", "bf16"], AnyCase] = "auto"
    """The number format of matrix products. auto takes bf16 for the Nature CNN if the hardware has it, and
    otherwise tf32 on a GPU and fp32 on a CPU."""
    cuda_graphs: Annotated[bool | None, Clearable, Follows("device")] = None
    """Run inference and updates as CUDA graphs, and fail if that cannot be done. By default, graphs are used
    wherever they work."""
    compile: Annotated[bool | None, Clearable, Follows("device")] = None
    """Compile the gradient steps for the CPU from the start, and fail if that cannot be done. By default they
    are compiled in a run of 1,000 gradient steps or more, unless the network has convolutions or your own
    code."""
    replay_device: Annotated[
        Literal["auto", "learner", "cpu"], AnyCase, Follows("device", "replay_size", "dataset")
    ] = "auto"
    """Where the replay buffer or the dataset is kept. auto takes the learner's GPU if that has ample free
    memory."""
    pin_cpus: bool = True
    """Pin each worker to CPUs of its own, if the run has enough CPUs and uses them all."""
    learner_threads: Annotated[
        Few | None, Clearable, Follows("serial", "simulator", "learners", "ray", "num_workers", "device")
    ] = None
    """The number of torch threads in the learner. By default it depends on the network's size and on the CPUs
    that the workers leave free."""
    learners: Annotated[Few, Follows("serial"), Excludes("serial", "population", "cuda_graphs")] = 1
    """The number of learner processes that share each batch. Each gets a GPU of its own if there are any."""
    ray: Annotated[
        str | None,
        OffIfNone,
        Trait.FETCHES_CODE,
        Follows("serial"),
        Excludes("serial", "deterministic", "self_play", "simulator"),
    ] = None
    """Step the envs on the Ray cluster at this address, or on a private cluster with local. --num-envs then
    counts the envs of each node."""
    node_timeout: Positive = 600
    """How many seconds to wait while the Ray cluster has no node that steps envs."""
    serial: Annotated[bool, Trait.EVERYDAY] = False
    """Run everything in one process and one thread, for a debugger."""
    deterministic: bool = False
    """Make runs on a CPU repeat to the bit, with or without --serial."""
    profile: bool = False
    """Write a trace of every process's last seconds to profile.json, which Perfetto opens."""

    @property
    def acting_devices(self) -> tuple[str, ...]:
        """Where the policy acts. Workers take their CPUs, since a CUDA context in each would fill a GPU."""
        is_in_workers = self.inference == "local" and not (self.serial or self.simulator)
        return self.inference_devices or ("cpu" if is_in_workers else self.device,)


@group("batches")
class BatchSettings(Settings):
    """How much experience each update learns from."""

    rollout: Many = 64
    """The number of steps that each env takes for one trajectory."""
    batch_size: Annotated[Many | None, Clearable] = None
    """The number of steps in each update's batch, by default --num-envs times --rollout. With a replay buffer
    or a dataset, it is the number of samples in each gradient step."""
    max_policy_lag: Annotated[
        Whole | None, Clearable, Trait.MINOR, Follows("ray", "num_envs", "rollout", "batch_size")
    ] = None
    """Ignore steps that were taken by a policy more than this many updates old. The default is 4 times the
    number of batches that the rollout buffers hold."""


@group("optimizer")
class OptimizerSettings(Settings):
    """The optimiser and the learning rate."""

    optimizer: Annotated[Literal["adam", "muon", "auto"], AnyCase] = "adam"
    """muon uses Muon for the weight matrices of encoders and recurrent cores, and Adam for the rest. auto
    takes muon for built-in MLPs up to 128 wide."""
    lr: Annotated[Positive, Scheduled, Trait.TUNABLE, Trait.READ_BY_HOST] = 1e-3
    """The learning rate."""
    lr_schedule: Annotated[Literal["constant", "linear", "kl"], AnyCase] = "linear"
    """linear lowers the learning rate to 0 at --total-steps. kl adapts it to meet --kl-target."""
    kl_target: Annotated[
        Positive, Scheduled, Trait.TUNABLE, Trait.READ_BY_HOST, unused_without("lr_schedule", "kl")
    ] = 0.01
    """The KL divergence from the acting policy that --lr-schedule kl aims for."""
    max_grad_norm: Annotated[Positive, Scheduled, Trait.TUNABLE] = 1.0
    """Clip the gradient to this norm."""


@group("learning", Trait.OF_ALGORITHMS)
class LearningSettings(Settings):
    """The loss, the epochs, and further rewards and constraints."""

    minibatches: Many = 8
    """The number of gradient steps in each pass over a batch."""
    epochs: Annotated[Few, Trait.TUNABLE] = 2
    """The number of passes over each batch."""
    recompute_every: Annotated[Few | None, Clearable] = None
    """Recompute the advantages with the updated critic each time this many epochs have passed."""
    kl_stop: Annotated[Positive | None, Clearable, Scheduled] = None
    """End an update early once the KL divergence from the acting policy is above this."""
    gamma: Annotated[Fraction, Scheduled, Trait.TUNABLE, Trait.HORIZON] = 0.99
    """The discount factor."""
    gae_lambda: Annotated[Fraction, Scheduled, Trait.TUNABLE, Trait.HORIZON] = 0.99
    """The lambda of GAE and of V-trace."""
    clip: Annotated[Positive, Scheduled, Trait.TUNABLE] = 0.2
    """PPO's clip range: how far the probability ratio may move from 1."""
    entropy_weight: Annotated[Weight, Scheduled, Trait.TUNABLE] = 0.01
    """The weight of the entropy bonus."""
    value_weight: Annotated[Weight, Scheduled, Trait.TUNABLE] = 0.5
    """The weight of the value loss."""
    extra_loss: Annotated[Importable | None, Clearable, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = None
    """A function whose result is added to the loss, as module:function or file.py:function."""
    reward_clip: Annotated[Positive | None, Clearable, Scheduled, Trait.SHAPES_REWARDS] = None
    """Learn from rewards clipped to this size. Reported returns stay the env's own."""
    curiosity: Annotated[Literal["none", "rnd"], AnyCase, NullIsNone, Trait.LIFELONG, Trait.FEATURE] = "none"
    """rnd adds a reward for novel observations to an on-policy algorithm, by random network distillation.
    Reported returns stay the env's own."""
    curiosity_weight: Annotated[Weight, Scheduled, Trait.TUNABLE, unused_without("curiosity")] = 0.0005
    """How much novelty counts. At the default it counts as much as the env's return, in any units, and at
    0.001 twice as much. It fades late in the run."""
    imitate: Annotated[
        PathText | None,
        Clearable,
        Trait.FEATURE,
        Trait.CHANGES_TASK,
        Trait.FETCHES_CODE,
        Excludes(tasks="a dataset does not say which task an episode is of"),
    ] = None
    """A dataset to imitate with an on-policy algorithm. Steps are rewarded if a discriminator mistakes them
    for the dataset's."""
    imitate_actions: Annotated[bool, Needs("imitate")] = True
    """The discriminator sees an observation and its action, as in GAIL. When this is off, it sees two
    successive observations, as in AMP."""
    imitate_weight: Annotated[Fraction, Scheduled, Needs("imitate")] = 1
    """The discriminator's share of the reward. The rest is the env's reward, divided by its root mean
    square."""
    cost_key: Annotated[
        str | None,
        Clearable,
        Trait.FEATURE,
        Trait.CHANGES_TASK,
        Needs("cost_limit"),
        Excludes(population="members are ranked by one number, and not by a return within a limit"),
    ] = None
    """The key of a cost in every step's info. Training keeps the cost's sum over an episode under
    --cost-limit."""
    cost_limit: Annotated[Weight | None, Clearable, Trait.CHANGES_TASK, Needs("cost_key")] = None
    """The most that an episode may cost on average. best.pt is the best checkpoint within this limit."""
    cost_gains: Annotated[
        tuple[Weight, ...], OneOrMany, Field(min_length=3, max_length=3), Needs("cost_key")
    ] = (1.0, 0.05, 1.0)
    """The proportional, integral and derivative gains with which each update moves the cost's Lagrange
    multiplier."""
    symmetry: Annotated[Importable | None, Clearable, Trait.FEATURE, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = (
        None
    )
    """A function that mirrors a batch of observations and actions, as file.py:function."""
    symmetry_samples: Annotated[bool, Needs("symmetry")] = True
    """Learn from each step's mirror image as a further sample."""
    symmetry_loss: Annotated[Weight, Trait.FEATURE, Needs("symmetry")] = 0
    """The weight of a loss on the difference between the policy and its mirror image."""
    teacher: Annotated[Importable | None, Clearable, AsPath, Trait.FEATURE, Trait.NAMES_CODE] = None
    """The expert that dagger imitates: a run, or a function from an observation to an action as
    file.py:function."""
    teacher_keys: Annotated[JsonObject, Needs("teacher")] = {}
    """Maps the observation keys that the teacher was trained on to this env's keys for the same values."""


@group("replay", Trait.OF_ALGORITHMS)
class ReplaySettings(Settings):
    """Learning from a replay buffer or from a dataset."""

    replay_size: Count = 1_000_000
    """The number of steps that the replay buffer holds."""
    replay_ratio: Annotated[Positive, Field(le=10_000), Scheduled, Trait.READ_BY_HOST] = 1
    """The number of gradient steps for each env step."""
    learning_starts: Whole = 1000
    """The number of steps with random actions before the first gradient step."""
    actor_warmup: Whole = 0
    """Freeze the actor for this many of its gradient steps, and then speed it up over as many again. The
    first env steps then use the actor, and not random actions. The presets set this for --init-from."""
    n_step: Few = 1
    """The number of rewards that are summed before a value is bootstrapped."""
    burn_in: Annotated[Whole, Field(le=10_000), unused_without("rnn")] = 8
    """The number of steps that refresh a stored recurrent state, before the steps that are learned from."""
    prioritized: bool = False
    """Use prioritised replay, which draws steps with large errors more often."""
    hindsight: Annotated[bool, Trait.FEATURE, Excludes("history", "last_action", "simulator")] = False
    """Use hindsight experience replay (HER), which replaces goals by those that were reached later. The env
    must have compute_reward."""
    hindsight_share: Annotated[Fraction, Scheduled, Trait.READ_BY_HOST, unused_without("hindsight")] = 0.8
    """The share of samples whose goal is replaced."""
    target_rate: Annotated[Positive, Field(le=1), Scheduled] = 0.005
    """Tau of Polyak averaging: how far a target network moves at each gradient step."""
    exploration_share: Positive = 0.2
    """The share of the run over which Q-learning's chance of a random action, epsilon, falls."""
    final_exploration: Annotated[Fraction, Scheduled, Trait.READ_BY_HOST] = 0.02
    """The value to which epsilon falls."""
    save_replay: Annotated[bool, Trait.MINOR] = True
    """Save the replay buffer in the run's folder, so that a resume need not fill it again."""
    dataset: Annotated[PathText | None, Clearable, Trait.FEATURE, Trait.CHANGES_TASK, Trait.FETCHES_CODE] = (
        None
    )
    """A Minari id or an .npz file. bc, iql and cql learn from it alone. An algorithm with a replay buffer
    mixes it into its minibatches."""
    clip_dataset: Annotated[bool, Needs("dataset", "imitate")] = False
    """Clip the dataset's Box actions to their bounds, instead of refusing a dataset that exceeds them."""
    dataset_share: Annotated[Fraction, unused_without("dataset")] = 0.5
    """The share of each minibatch that comes from the dataset, beside a replay buffer."""
    expectile: Annotated[Fraction, Scheduled] = 0.7
    """The expectile of the actions' values that iql takes as the value of a state."""
    advantage_scale: Annotated[Weight, Scheduled] = 3
    """The inverse temperature of iql: how strongly it prefers better actions. At 0 it clones all actions."""


@group("model", Trait.LIFELONG)
class ModelSettings(Settings):
    """The network. A resume cannot change these settings."""

    encoder: Annotated[Importable, Trait.NAMES_CODE] = "auto"
    """The encoder of observations: nature, resnet, minatar or mlp for images, set for entities, or your own
    as file.py:Class. auto takes nature for images."""
    encoder_kwargs: Annotated[JsonObject, Trait.REACHES_CODE] = {}
    """Keyword arguments for your own encoder, or for the set encoder."""
    obs_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """The observation keys that the network reads, beside --critic-keys. By default it reads all."""
    embed_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that hold integer ids. Each id gets a learned embedding, and a grid of ids then goes
    through a CNN."""
    embed_size: Annotated[Width, unused_without("embed_keys")] = 16
    """The length of each embedding."""
    unnormalized_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that --normalize-obs leaves out. Their pixels are scaled from 0 to 1, as pretrained
    networks expect."""
    raw_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that reach the encoder as they are: not normalised, scaled or one-hot coded."""
    history: Annotated[
        int, Field(ge=1, le=1000), AsTyped, Excludes(frame_stack="this env stacks its frames itself")
    ] = 1
    """Show the network this many of the latest observations, stacked along a new first axis."""
    last_action: bool = False
    """Show the network its last action, and the reward that followed it."""
    observe_task: Annotated[bool, Needs("tasks")] = False
    """Show the network which of the tasks it is playing, as a one-hot input."""
    hidden: Annotated[tuple[Width, ...], OneOrMany] = (64, 64)
    """The sizes of the MLP's hidden layers."""
    activation: Annotated[Literal["tanh", "relu", "elu"], AnyCase] = "tanh"
    """The MLP's activation function."""
    layer_norm: bool = False
    """Put a layer norm before each activation of the built-in MLPs and CNNs, except in residual blocks."""
    critic_layer_norm: bool = False
    """Put layer norms into the critics, even if the actor has none."""
    critic: Annotated[Literal["shared", "separate", "central"], AnyCase] = "separate"
    """A shared critic uses the actor's encoder and recurrent core, and a separate critic has its own. A
    central critic sees all agents."""
    critic_hidden: Annotated[tuple[Width, ...] | None, ManyOrNone] = None
    """The sizes of the hidden layers of the critic's MLP. By default they are those of --hidden."""
    critic_encoder: Annotated[Importable | None, Clearable, Trait.NAMES_CODE] = None
    """The critic's encoder. By default it is of the same kind as the actor's."""
    critic_encoder_kwargs: Annotated[JsonObject, Trait.REACHES_CODE] = {}
    """Keyword arguments for the critic's encoder. Without --critic-encoder, they go on top of
    --encoder-kwargs."""
    critic_keys: Annotated[tuple[str, ...], OneOrMany] = ()
    """Observation keys that only the critic sees. Write a nested key as outer.inner."""
    policies: Annotated[JsonObject, Trait.FOR_TEAMS] = {}
    """Maps agents' names, or patterns such as red_*, to the names of their policies. The other agents share a
    policy where they can."""
    rnn: Annotated[CoreName, Trait.NAMES_CODE] = "none"
    """The recurrent core: none, gru, lstm, mingru, transformer, or your own as file.py:Class."""
    rnn_size: Annotated[Width, unused_without("rnn")] = 64
    """The recurrent core's width."""
    rnn_kwargs: Annotated[JsonObject, Trait.REACHES_CODE, unused_without("rnn")] = {}
    """Keyword arguments for your own recurrent core, or the transformer's window, layers and heads."""
    head: Annotated[Importable | None, Clearable, Trait.NAMES_CODE, Trait.ALWAYS_CODE] = None
    """Your own distribution of actions, as file.py:Class, for a policy with an actor and a critic."""
    head_kwargs: Annotated[JsonObject, Trait.REACHES_CODE, Needs("head")] = {}
    """Keyword arguments for the class that --head names."""
    initial_std: Positive = 0.5
    """The first standard deviation of the noise on Box actions, whose bounds count as -1 and 1. td3 keeps
    this value throughout."""
    std_speed: Positive = 4
    """How many times as fast as the other weights that noise is learned. A run with few updates needs a value
    above 1."""
    squash: Annotated[Literal["tanh", "clip"], AnyCase] = "tanh"
    """How an algorithm with a replay buffer keeps its greedy Box action within bounds. A run that starts from
    the actor of bc, iql or an on-policy algorithm gets clip, so that it acts as that actor did."""
    normalize_obs: bool = True
    """Normalise Box observations by their running mean and standard deviation."""
    normalize_returns: bool = True
    """Have the critic predict returns that are normalised by their running mean and standard deviation."""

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
    """Teams of agents, self-play and population-based training."""

    team_reward: Annotated[Fraction, Trait.SHAPES_REWARDS, Trait.FOR_TEAMS] = 0
    """The share of each agent's reward that is replaced by its team's mean. Reported returns stay the env's
    own."""
    lockstep: bool = False
    """Record a step for every agent at every env step, even while the agent is absent. qmix needs this."""
    self_play: Annotated[
        bool,
        Trait.LIFELONG,
        Excludes(
            population="members that play themselves cannot be ranked",
            deterministic="--serial alone repeats exactly",
        ),
    ] = False
    """Also play against frozen past versions of the policy, and most often against those that win."""
    keep_opponents: Annotated[Few, unused_without("self_play")] = 10
    """The number of past versions to keep as opponents."""
    opponent_every: Annotated[Count | None, Clearable, Trait.MINOR, unused_without("self_play")] = None
    """Freeze a new opponent each time this many steps have passed. The default is a twentieth of the run."""
    opponent_share: Annotated[Fraction, unused_without("self_play")] = 0.5
    """The share of episodes that are played against a past version, and not the current policy."""
    population: Annotated[Few, Trait.LIFELONG] = 1
    """Train this many policies at once, by population-based training. The worst members copy the best, and
    then vary their settings."""
    population_ranges: Annotated[JsonObject, unused_without("population")] = {}
    """Maps each setting that the population varies to [lowest, highest]. By default, lr and entropy_weight
    vary around their values."""
    population_metric: Annotated[str, unused_without("population")] = "episode_return"
    """The metric that ranks the members: episode_return, episode_length or info/KEY. Put a - before it if
    lower is better."""
    population_every: Annotated[Count | None, Clearable, Trait.MINOR, unused_without("population")] = None
    """Rank the members each time they have taken this many steps in all. The default is a twentieth of the
    run."""


@group("evaluation", Trait.MINOR)
class EvaluationSettings(Settings):
    """Evaluations and videos that are made beside training."""

    eval_every: Annotated[Count | None, Clearable] = None
    """Evaluate each time this many steps have passed, and at the end. The checkpoint that scores best becomes
    best.pt. A run on a dataset alone evaluates 20 times by default."""
    eval_episodes: Annotated[Many, unused_without("eval_every")] = 10
    """The number of greedy episodes in each evaluation. A stochastic policy plays as many again with sampled
    actions."""
    eval_env: Annotated[
        Importable | None,
        Clearable,
        Trait.CHANGES_EVALUATION,
        Trait.NAMES_CODE,
        Trait.NAMES_ENV,
        Needs("eval_every"),
    ] = None
    """Evaluate on this env instead. It must have the same spaces."""
    eval_env_kwargs: Annotated[Kwargs, Trait.CHANGES_EVALUATION, Trait.REACHES_CODE, Needs("eval_every")] = {}
    """Keyword arguments for the evaluation env, on top of --env-kwargs."""
    eval_envs: Annotated[
        NamedEnvs,
        Trait.CHANGES_EVALUATION,
        Trait.NAMES_CODE,
        Trait.NAMES_ENV,
        Trait.REACHES_CODE,
        Needs("eval_every"),
    ] = {}
    """Evaluate on further envs too. Maps each name to keyword arguments that go on top of --env-kwargs. Among
    them, the key "env" names another env."""
    eval_metric: Annotated[str, Needs("eval_every")] = "mean_return"
    """The key of evaluations.jsonl that picks best.pt. Put a - before it if lower is better."""
    eval_target: Annotated[Number | None, Clearable, Needs("eval_every")] = None
    """Stop once --eval-metric is at least this good."""
    video_every: Annotated[Count | None, Clearable] = None
    """Film one greedy episode each time this many steps have passed, and at the end. The video goes to
    TensorBoard, to --wandb, and into the run's videos folder."""


@group("checkpoints", Trait.MINOR)
class CheckpointSettings(Settings):
    """Checkpoints, timeouts and recovery from faults."""

    checkpoint_seconds: Positive = 60
    """The number of seconds between two checkpoints."""
    keep_checkpoints: Count = 3
    """How many of the latest checkpoints to keep, beside the best and the milestones."""
    milestone_every: Annotated[Count | None, Clearable] = None
    """Also keep a permanent checkpoint each time this many steps have passed."""
    step_timeout: Positive = 120
    """An env counts as hung once a step or a reset has taken this many seconds."""
    start_timeout: Positive = 1800
    """How many seconds a vector env or a simulator may take to be built and to make its first step."""
    update_timeout: Annotated[Positive | None, Clearable] = None
    """An update or an inference call counts as hung after this many seconds. By default it does so after 900
    seconds with no gradient step."""
    outage_timeout: Weight = 900
    """How many seconds to keep retrying an env that has worked before, and now cannot be built or stepped."""
    max_restarts: Whole = 20
    """Give up if there are more recoveries than this within ten minutes."""


class Config(
    CheckpointSettings,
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
            devices = "auto, cpu, cuda or cuda:N" if name == "device" else "cpu, cuda or cuda:N"
            lines.append(f"{name} cannot be {value!r}: use {devices}")
        else:
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            text = f"{value:,f}" if isinstance(value, Decimal) else repr(value)
            lines.append(f"{name} cannot be {getattr(value, 'text', text[:200])}: {reason}")
    return "\n".join(lines)
