"""Run the manual's examples, keep their outputs true, and build the site. See CONTRIBUTING.md."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
GALLERY = sorted(ROOT.glob("docs/gallery/[0-9]*.md"))
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "strategies/README.md",
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("research/**/README.md")),
]
