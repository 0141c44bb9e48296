"""The record of runs, and sweeps."""
