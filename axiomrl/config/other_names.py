"""What Sample Factory, Stable-Baselines3 and rsl_rl call our settings. docs/switching.md has the details."""

from collections.abc import Callable, Iterable

from axiomrl.errors import nearest

THEIRS = {
    "activation": "nonlinearity activation_fn",
    "algo": "async_rl with_vtrace",
    "checkpoint_seconds": "save_every_sec",
    "clip": "ppo_clip_ratio clip_range clip_param",
    "critic": "actor_critic_share_weights",
    "critic_hidden": "critic_hidden_dims",
    "critic_keys": "obs_groups",
    "curiosity": "rnd_cfg",
    "encoder": "encoder_conv_architecture features_extractor_class",
    "encoder_kwargs": "features_extractor_kwargs",
    "entropy_weight": "exploration_loss_coeff ent_coef entropy_coef",
    "epochs": "num_epochs n_epochs num_learning_epochs",
    "exploration_share": "exploration_fraction",
    "final_exploration": "exploration_final_eps",
    "gae_lambda": "lam",
    "hidden": "encoder_mlp_layers net_arch actor_hidden_dims",
    "inference_workers": "policy_workers_per_policy",
    "initial_std": "initial_stddev log_std_init init_noise_std",
    "kl_stop": "target_kl",
    "kl_target": "lr_schedule_kl_threshold desired_kl",
    "lr": "learning_rate",
    "lr_schedule": "schedule",
    "max_seconds": "train_for_seconds",
    "milestone_every": "save_interval",
    "minibatches": "num_batches_per_epoch num_mini_batches",
    "normalize_obs": "normalize_input empirical_normalization",
    "num_envs": "num_envs_per_worker n_envs",
    "population": "with_pbt num_policies",
    "replay_ratio": "gradient_steps train_freq",
    "replay_size": "buffer_size",
    "rnn": "use_rnn rnn_type",
    "rollout": "recurrence n_steps num_steps_per_env",
    "run_dir": "train_dir experiment",
    "save_replay": "save_replay_buffer",
    "serial": "serial_mode",
    "stagger": "init_at_random_ep_len",
    "symmetry": "symmetry_cfg data_augmentation_func",
    "symmetry_loss": "use_mirror_loss mirror_loss_coeff",
    "symmetry_samples": "use_data_augmentation",
    "target_rate": "tau target_update_interval",
    "total_steps": "train_for_env_steps total_timesteps max_iterations",
    "value_weight": "value_loss_coeff vf_coef value_loss_coef",
    "wandb": "with_wandb wandb_project",
}
OURS = {theirs: ours for ours, names in THEIRS.items() for theirs in names.split()}


def nearest_setting(name: str, known: Iterable[str], spelled: Callable[[str], str] = repr) -> str:
    """The hint of `nearest`, which for another trainer's name is the setting that takes its place."""
    if name not in OURS:
        return nearest(name, list(known))
    second = f", or from replay {spelled('n_step')}" * (name == "n_steps")
    return f"; did you mean {spelled(OURS[name])}{second}? docs/switching.md says how they differ"
