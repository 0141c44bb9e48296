"""Where and how code runs: workers, clusters, and the handling of users' own functions."""
