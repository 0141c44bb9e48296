"""Install from a wheel, then from a git URL, outside the checkout, and use each as a newcomer would."""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PUBLISHED = [
    *(f"alfred/{name}.csv.gz" for name in ("GS10", "TB3MS", "PAYEMS", "UNRATE", "HOUST")),
    "french/F-F_Research_Data_Factors_CSV.zip",
]


def call(folder: Path, *command: object) -> None:
    """Run a command that sees neither the checkout nor the user's store."""
    settings = {**os.environ, "PYTHONPATH": "", "QUANTML_DATA": str(folder / "store"), "QUANTML_OFFLINE": "1"}
    subprocess.run([str(word) for word in command], cwd=folder, env=settings, check=True)


def use(quantml: Path, folder: Path, *command: object) -> None:
    """Run a command that must write a report."""
    out = Path(tempfile.mkdtemp(dir=folder))
    call(folder, quantml, *command, "--out", out)
    assert (out / "report.html").stat().st_size > 10_000


def main(home: Path) -> None:
    tools = home / "env" / ("Scripts" if os.name == "nt" else "bin")
    quantml = tools / "quantml"
    pip = [sys.executable, "-m", "pip"]
    install = [*pip, "--python", tools / "python", "install", "--quiet", "--no-compile"]
    venv.create(home / "env", symlinks=os.name != "nt")

    call(home, *pip, "wheel", "--quiet", "--no-deps", ROOT)
    call(home, *install, *home.glob("*.whl"))
    call(home, quantml, "--version")
    use(quantml, home, "demo")
    call(home, quantml, "new", "stocks")
    use(quantml, home, "run", "stocks.py")
    if reference := os.environ.get("QUANTML_REFERENCE_DATA"):
        call(home, quantml, "import", *(Path(reference, "macro", file).resolve() for file in PUBLISHED))
        use(quantml, home, "run", ROOT / "strategies/recession.py")

    if not (ROOT / ".git").exists():
        print("This is not a git checkout, so the install from a git URL is left out.")
        return
    # This installs the last commit, so it fails if a file that the package needs was never added.
    call(home, *install, "--force-reinstall", "--no-deps", f"git+{ROOT.as_uri()}")
    use(quantml, home, "demo")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
