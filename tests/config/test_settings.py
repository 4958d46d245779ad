import codecs
from itertools import product
from pathlib import Path

import pytest
import yaml

from axiomrl.config.dotted import undotted, with_dotted
from axiomrl.config.files import lasting_settings, preset_names, read_preset
from axiomrl.config.parsing import as_yaml
from axiomrl.config.settings import Config
from axiomrl.errors import SettingsError
from axiomrl.experiment.preparing import merging as layering
from axiomrl.experiment.preparing.merging import read_settings
from axiomrl.experiment.sweeps.spec import read_spec

CLEAN = {"lr": 0.0001, "total_steps": 1000000, "algo": "ppo", "hidden": (8, 8), "env_kwargs": {"g": 0.001}}
TYPED = "# é\nlr: 1e-4\ntotal-steps: 1e6\nAlgo: PPO\nhidden: [8, 8]\nenv-kwargs: {g: 1e-3}\n"
JSON = (
    '{\n\t"lr": 1e-4, "total-steps": "1_000_000", "algo": "Ppo", "hidden": [8, 8], "env_kwargs": {"g": 1e-3}}'
)


def read(content, name="my séttings.yaml"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_settings(Path(name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("name", "text"), [("a b.yaml", TYPED), ("é.JSON", JSON)])
def test_files_as_people_write_them_read_as_clean_ones(name, text, newline, encoding):
    assert read(text.replace("\n", newline).encode(encoding), name) == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("num_worker: 2", "unknown setting 'num_worker'; did you mean 'num_workers'"),
        ("lr: 1\nlr: 2", "'lr' is given twice"),
        ("num-envs: 1\nnum_envs: 2", "'num_envs' is given twice"),
        ("total_steps: 1.5", "total_steps cannot be 1.5"),
        ("total_steps: 1e999999999", "total_steps cannot be"),
        ("num_envs: yes", "num_envs cannot be 'yes'"),
        ("lr: .nan", "lr cannot be nan"),
        ("lr: 0,001", "lr cannot be '0,001'"),
        ("target_return: no", "to leave it unset, write none"),
        ("wandb: off", "to leave it unset, write none"),
        ("ray: no", "to leave it unset, write none"),
        ("total_steps: 500.000", "a point starts a fraction"),
        ("hidden: [1,024]", "a comma starts a new value"),
        ("env_kwargs: {size:9}", "size:9 needs a space after its colon"),
        ("hidden:", "hidden has no value"),
        ("env_kwargs: {a: 1, a: 2}", "'a' is given twice"),
        ("""env_kwargs: '{"a": 1, "a": 2}'""", "'a' is given twice"),
        ("seed: 12345678901234567890123", "seed cannot be"),
        pytest.param(
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(10)),
            "its aliases expand",
            id="aliases",
        ),
        ("device: gpu", "use auto, cpu, cuda"),
        ("- lr", "name: value"),
        ("lr: [", "line 1"),
        ("config: other.yaml", "cannot name another"),
        ("lr: !!python/object/apply:os.getpid []", "could not determine a constructor"),
        (codecs.BOM_UTF8 + b"env: caf\xe9", "not text in UTF-8"),
        pytest.param("#" * 1_000_001, "1,000,000 bytes at most", id="huge"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(content, message):
    with pytest.raises(SettingsError, match=f"(?s)séttings.yaml.*({message})"):
        read(content)


def test_a_leading_zero_is_no_octal():
    assert read("seed: 010\nenv_kwargs: {level: 09}") == {"seed": 10, "env_kwargs": {"level": 9}}


def test_words_and_names_stay_as_they_are_typed():
    found = read("env_kwargs: {a: NO, on: off, y: n, at: 9:30, c: false, day: 08_15, d: .5e3}")["env_kwargs"]
    assert found == {"a": "NO", "on": "off", "y": "n", "at": "9:30", "c": False, "day": "08_15", "d": 500}
    assert [read(f"label: {name}")["label"] for name in ("no", "1.10", "007")] == ["no", "1.10", "007"]


def test_a_switch_may_be_written_as_a_word():
    found = read("serial: Yes\nstagger: no\ncompile: OFF\nalgo: rainbow\nnoisy: off")
    assert found == {"serial": True, "stagger": False, "compile": False, "algo": "rainbow", "noisy": False}


def trials_of(text):
    Path("sweep.yaml").write_text(text)
    spec = read_spec(Path("sweep.yaml"))
    points = (dict(zip(spec.points, values, strict=True)) for values in product(*spec.points.values()))
    return [with_dotted(undotted(settings), settings) for settings in map(spec.settings_of, points)]


def test_variants_keep_their_names():
    names = ["off", "no", "0", "false", "1.1", "1.10", "007", "1e-3", "null"]
    trials = trials_of("variants:\n" + "".join(f"  {name}: {{}}\n" for name in names))
    assert [trial["label"] for trial in trials] == names


@pytest.mark.parametrize(
    "varied", ["variants: {large: {env_kwargs: {size: 9}}}", "grid: {env_kwargs: [{size: 9}]}"]
)
def test_what_a_sweep_varies_beats_a_dotted_key_of_its_settings(varied):
    (trial,) = trials_of("settings: {env_kwargs.size: 5, env_kwargs.walls: 2}\n" + varied)
    assert trial["env_kwargs"] == {"size": 9, "walls": 2}


@pytest.mark.parametrize(
    "text",
    [
        "grid: {env_kwargs.size: [5]}\nvariants: {large: {env_kwargs: {size: 9}}}",
        "grid: {env_kwargs: [{size: 5}]}\nvariants: {large: {env_kwargs.size: 9}}",
    ],
)
def test_a_variant_cannot_set_an_entry_that_the_grid_varies(text):
    with pytest.raises(SettingsError, match="is varied, so the variant large cannot set it"):
        trials_of(text)


def test_written_settings_read_the_same_in_yaml_1_1():
    settings = {"lr": 1e-5, "big": 1e22, "label": "no", "env_kwargs": {"b": "010", "a": [0.5]}}
    assert list(yaml.safe_load(as_yaml(settings)).items()) == list(settings.items())


def test_written_settings_read_back_the_same_and_text_stays_text():
    config = Config(
        env="dir é/a: b.py:Env", env_kwargs={"a": "1e5", "b": "no", "c": 1e-8}, lr=1e-5, rnn="none"
    )
    assert Config(**read(as_yaml(lasting_settings(config)))).model_dump() == config.model_dump()


@pytest.mark.parametrize("preset", preset_names())
@pytest.mark.parametrize("algo", ["appo", "impala", "ppo", "a2c"])
def test_every_preset_is_valid_and_has_envs_for_32_workers(preset, algo):
    columns_per_env = 2 if preset in ("mpe", "pettingzoo", "zombies") else 1  # at least
    wanted = 512 if preset.endswith("-server") else 64
    assert Config(**read_preset(preset, algo)).num_envs * columns_per_env >= wanted


def test_flags_override_the_file_which_overrides_the_preset():
    Path("mine.yaml").write_text("env: Hopper-v4\nlr: 0.5\ngamma: 0.5")
    config = layering.for_new_run(layering.asked_for(Config(config="mine.yaml", gamma=0.99)), {})
    assert (config.gamma, config.lr, config.entropy_weight) == (0.99, 0.5, 0)
    assert Config().entropy_weight > 0


def test_an_unknown_preset_is_refused_with_the_nearest():
    with pytest.raises(SettingsError, match="did you mean 'mujoco'"):
        layering.asked_for(Config(config="mujocco"))
