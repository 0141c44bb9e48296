"""`quantml import` of FRED-MD's 318 real vintages, beside the first release of quantml. Start-up counts.

Needs a git checkout, and macro/fred_md/all_vintages.tar.xz in the folder that QUANTML_REFERENCE_DATA names.
"""

import io
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import pandas as pd

import quantml as qm
from benchmarks.harness import Case

_RELEASE = "856610e"
_ROOT = Path(__file__).parents[1]
_IMPORT = "import sys, quantml; quantml.Data(sys.argv[1]).import_files(sys.argv[2])"


def _agree(ours: qm.Data, peer: qm.Data) -> None:
    """The first release kept four months of UMCSENTx that the vintage of January 2015 leaves out."""
    assert list(ours.summary().index) == list(peer.summary().index)
    for name in ours.summary().index.drop("fred_md/UMCSENTx"):
        pd.testing.assert_frame_equal(ours.facts(name), peer.facts(name), obj=name)


def cases() -> Iterator[Case]:
    archive = Path(os.environ.get("QUANTML_REFERENCE_DATA", ""), "macro/fred_md/all_vintages.tar.xz")
    if not archive.is_file():
        print(
            f"FRED-MD's vintages are not timed: set QUANTML_REFERENCE_DATA to find {archive}.",
            file=sys.stderr,
        )
        return
    with TemporaryDirectory() as name:
        files, released = Path(name, "files"), Path(name, "released")
        code = subprocess.check_output(["git", "archive", _RELEASE, "quantml"], cwd=_ROOT)
        with tarfile.open(archive) as vintages, tarfile.open(fileobj=io.BytesIO(code)) as package:
            vintages.extractall(files, filter="data")
            package.extractall(released, filter="data")

        def imported(checkout: Path) -> qm.Data:
            store = mkdtemp(dir=name)
            subprocess.run([sys.executable, "-c", _IMPORT, store, files], cwd=checkout, check=True)
            return qm.Data(store)

        yield Case(
            work="Import FRED-MD, 318 vintages",
            ours=lambda: imported(_ROOT),
            peer_name=f"quantml at {_RELEASE}",
            peer=lambda: imported(released),
            agree=_agree,
            target=5,
        )
