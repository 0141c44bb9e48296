"""Every public function and command, timed on a small and a ten times larger input against its floor.

A floor is the plainest NumPy, pandas or library work that the job cannot avoid. Each table maps the public
names that a case covers (and, after a colon, what is special about it) to `(ours, floor)`, two functions of
the `Inputs`. A third item says why the case may be ten times off its floor.
"""

from benchmarks.cliffs import data, metrics, models, studies

CASES = data.CASES | metrics.CASES | models.CASES | studies.CASES
