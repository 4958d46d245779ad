"""Reads the results of runs, as curves, tables and plots."""
