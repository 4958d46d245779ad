"""Typed settings, their files and their presets. No torch and no Gymnasium, so that --help is quick."""
