"""The record of runs, which says what was tried and so how much of the best result is luck."""
