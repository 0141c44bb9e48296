"""The price of hindsight: a study rerun with one common shortcut after another."""
