"""The families of MiniHack and NetHack."""

import logging
import re

import numpy as np
import pytest

import axiomrl
from axiomrl.config.settings import Config
from axiomrl.envs.making import families
from axiomrl.envs.making.maker import EnvMaker
from axiomrl.experiment.preparing.merging import for_new_run
from tests.running import train_serially

ROOM = "MiniHack-Room-Random-5x5-v0"
pytestmark = pytest.mark.filterwarnings("ignore:pkg_resources is deprecated")


@pytest.mark.parametrize(
    ("asked", "read", "embedded"),
    [
        ({"env": ROOM}, "glyphs_crop blstats message", "glyphs_crop"),
        ({"env": "nle:NetHackScore-v0"}, "glyphs blstats message", "glyphs"),
        ({"env": ROOM, "obs_keys": ["chars_crop", "blstats"]}, "chars_crop blstats", "chars_crop"),
        ({"env": ROOM, "env_kwargs": {"observation_keys": ("chars", "pixel")}}, "chars pixel", "chars"),
        ({"env": ROOM, "raw_keys": "glyphs_crop"}, "glyphs_crop blstats message", ""),
    ],
)
def test_the_ids_among_the_chosen_keys_are_embedded(asked, read, embedded):
    config = for_new_run(Config(**asked), {})
    assert (" ".join(config.obs_keys), " ".join(config.embed_keys)) == (read, embedded)


def test_a_missing_package_is_named_with_the_way_to_install_it(monkeypatch):
    monkeypatch.setattr(families, "find_spec", lambda module: module != "pkg_resources")
    with pytest.raises(
        axiomrl.SettingsError, match=r"needs pkg_resources.*pip install --no-deps nle minihack"
    ):
        EnvMaker.of(Config(env=ROOM))


@pytest.mark.thorough
@pytest.mark.parametrize("env", [ROOM, "MiniHack-Eat-v0", "NetHackScore-v0", "NetHackChallenge-v0"])
def test_the_real_envs_train_a_network_of_under_two_million_weights(env, caplog):
    pytest.importorskip("minihack")
    caplog.set_level(logging.INFO)
    run = train_serially(env=env, total_steps=100)
    assert (run.status, run.restarts) == ("finished", 0)
    assert int(re.search(r"Network: ([\d,]+) weights", caplog.text)[1].replace(",", "")) < 2_000_000


@pytest.mark.thorough
def test_a_seed_decides_all_games_that_follow():
    pytest.importorskip("minihack")

    def maps(seed):
        with EnvMaker.of(Config(env=ROOM)).single() as env:
            return np.stack([env.reset(seed=own)[0]["glyphs"].copy() for own in (seed, None, None)])

    first = maps(1)
    assert (first == maps(1)).all() and (first != maps(2)).any() and (first[1] != first[2]).any()
