"""Run pages and write their outputs and figures: python -m docs.tools.fill docs/tutorial.md ..."""

import sys
import time
from pathlib import Path

from docs.tools import outputs, runner

if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(__doc__)
    runner.pyplot.switch_backend("Agg")
    for page in map(Path, sys.argv[1:]):
        start = time.process_time()
        outputs.fill(page, runner.run(page.read_text("utf-8")))
        print(f"{page}: {time.process_time() - start:.1f} CPU-seconds")
