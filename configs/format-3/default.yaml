# This folder keeps the presets that have changed since format 3, for the runs that were stored in it.
extends: base
