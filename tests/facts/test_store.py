import errno
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from quantml.errors import InputError, StoreError, UnknownNameError
from quantml.facts import parquet
from quantml.facts.build import from_columns
from quantml.facts.merge import RewriteError, merge
from quantml.facts.store import Store
from quantml.facts.table import Info, sort_keys

TODAY = 100
VINTAGES = {"timing": "published", "full_vintages": True}


def table(*rows, **info):
    """Daily facts from rows of ([entity,] period, known_at, value), with days as small numbers."""
    *entity, period, known_at, value = zip(*rows, strict=True)
    return from_columns("x", "D", np.array(period), known_at, value, Info(**info), *map(list, entity))


def closes(*values):
    return table(*((day, day, value) for day, value in enumerate(values)), timing="close")


def rows(facts):
    values = [None if np.isnan(value) else value for value in facts.value]
    return list(zip(facts.period.tolist(), facts.known_at.tolist(), values, strict=True))


def contents(folder):
    files = (file for file in folder.rglob("*") if file.name != ".lock" and file.parent.name != ".spellings")
    return {file: file.read_bytes() for file in files if file.is_file()}


@pytest.fixture
def store():
    return Store()


def add(store, *tables, **options):
    """Add each table in turn under one name, and return the stored rows."""
    for facts in tables:
        store.add({"my/x": facts}, **{"today": TODAY, **options})
    return rows(store.read("my/x"))


@pytest.mark.parametrize("timing", ["published", "download", "close", "assumed"])
def test_importing_twice_changes_nothing(store, timing):
    facts = table(("a", 1, 5, 1.0), ("a", 1, 7, 2.0), ("b", 2, 5, 3.0), timing=timing)
    add(store, facts)
    before = store.file("my/x").stat()
    assert store.add({"my/x": facts})[0].added == 0
    assert store.file("my/x").stat().st_ino == before.st_ino


def test_a_changed_close_is_a_revision_dated_today_and_longer_history_is_simply_added(store):
    assert add(store, closes(1, 2), closes(1, 5, 3)) == [(0, 0, 1), (1, 1, 2), (1, TODAY, 5), (2, 2, 3)]


def test_a_revision_is_never_known_before_its_own_assumed_date(store):
    first, second = table((1, 5, 1.0), timing="assumed"), table((1, TODAY + 9, 2.0), timing="assumed")
    assert add(store, first, second) == [(1, 5, 1), (1, TODAY + 9, 2)]


def test_a_withdrawn_close_comes_back_as_a_revision(store):
    withdrawn = table((0, 0, 1.0), (0, 5, np.nan))
    assert add(store, withdrawn, closes(1)) == [(0, 0, 1), (0, 5, None), (0, TODAY, 1)]


def test_a_revising_vintage_withdraws_what_it_lacks_until_it_returns(store):
    old = table((1, 5, 1.0), (2, 5, 2.0), **VINTAGES)
    new = table((2, 6, 20.0), (1, 7, 1.0), **VINTAGES)
    assert add(store, old, new) == [(1, 5, 1), (1, 6, None), (1, 7, 1), (2, 5, 2), (2, 6, 20)]


def test_an_earlier_vintage_is_stored_even_if_its_values_are_the_same(store):
    assert add(store, table((1, 9, 1.0), **VINTAGES), table((1, 5, 1.0), **VINTAGES)) == [(1, 5, 1)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (table((1, 5, 1.0)), table((1, 5, 2.0))),
        (table((1, 50, 1.0), timing="download"), table((1, 5, 2.0))),
        (table((1, 9, 1.0), timing="assumed"), table((1, 5, 2.0))),
        (table((2, 9, 1.0)), table((1, 5, 2.0), timing="assumed")),
        (
            table((1, 1, 9.0), kind="price", timing="close"),
            table((1, 1, 0.1), kind="returns", timing="close"),
        ),
        (table((1, 1, 1), (9, 9, 0), kind="membership"), table((1, 1, 1), (5, 5, 0), kind="membership")),
    ],
    ids=["corrected", "over a download", "over assumed dates", "assumed over true", "other kind", "spell"],
)
def test_rewriting_the_past_needs_replace_and_keeps_the_former_file(store, old, new):
    add(store, old)
    before = contents(store.path)
    with pytest.raises(RewriteError, match="--replace"):
        store.add({"my/other": closes(1), "my/x": new})
    assert contents(store.path) == before
    assert add(store, new, replace=True) == rows(new)
    assert list(contents(store.path / "replaced").values()) == list(before.values())


def test_replacing_some_entities_keeps_the_others(store):
    add(store, table((7, 1, 5, 1.0), (8, 1, 5, 2.0)))
    assert add(store, table(("8", 1, 6, 3.0)), replace=True) == [(1, 5, 1), (1, 6, 3)]


def random_table(random, timing):
    cells = np.unique(random.integers([0, 0, 3], [2, 3, 12], (random.integers(1, 7), 3)), axis=0)
    values = np.append(1, random.choice([1, 2, 3, np.nan], len(cells) - 1))
    listed = np.column_stack([cells, values]).tolist()
    whole = [(*map(int, row[:3]), row[3]) for row in listed]
    return table(*whole, timing=timing, full_vintages=bool(random.integers(2)))


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_accepted_adds_changes_a_value_once_stored_for_a_past_date(seed):
    random, accepted = np.random.default_rng(seed), 0
    timings = ["published", "published", "download", "close", "assumed"]
    period, day = np.arange(3)[:, None], np.arange(30)
    for _ in range(80):
        old = random_table(random, random.choice(timings))
        for today in np.sort(random.integers(8, 25, 5)).tolist():
            new = random_table(random, random.choice([old.info.timing, random.choice(timings)]))
            try:
                merged = merge("x", old, new, today)
            except RewriteError:
                continue
            for place, entity in enumerate(old.entities):
                # A publisher's own later release counts from its date, even if it is fetched days after.
                dated = new.info.timing in ("published", "download")
                past = day <= (old.known_at[old.entity == place].max(initial=0) if dated else today - 1)
                was = old.lookup(place, period, day)
                now = merged.lookup(merged.entities.get_loc(entity), period, day)
                assert (now == was)[past & ~np.isnan(was)].all()
            assert (np.diff(sort_keys(merged.entity, merged.period, merged.known_at)) > 0).all()
            old, accepted = merged, accepted + 1
    assert accepted > 100


@pytest.mark.parametrize("replace", [False, True])
def test_a_writer_killed_at_any_line_leaves_each_name_old_or_new(store, tmp_path, replace):
    new = {"my/x": closes(1, 2), "my/y": closes(1, 2)}
    store.add(dict.fromkeys(new, closes(1)))
    states = []

    def look(frame, event, argument):
        """A kill runs no clean-up, so it leaves just what is on disk at that moment."""
        if Path(frame.f_code.co_filename).name not in ("store.py", "files.py", "parquet.py"):
            return None
        if (state := contents(store.path)) not in states:
            states.append(state)
            shutil.copytree(store.path, tmp_path / str(len(states)), ignore=shutil.ignore_patterns(".lock"))
        return look

    tracer = sys.gettrace()
    sys.settrace(look)
    try:
        store.add(new, replace=replace)
    finally:
        sys.settrace(tracer)
    assert len(states) >= 5
    for left in (Store(tmp_path / str(number + 1)) for number in range(len(states))):
        assert [left.read(name).value.tolist() in ([1], [1, 2]) for name in left.names()] == [True, True]
        left.add(new)
        assert [len(left.read(name)) for name in new] == [2, 2]
        assert not list(left.path.rglob("*.partial"))


def writer(script):
    prelude = (
        "import sys, numpy as np\n"
        "from quantml.facts import build, parquet, store, table\n"
        "def add(day): store.Store().add("
        "{'my/x': build.from_columns('x', 'D', np.array([day]), None, [1], table.Info(timing='close'))})\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", prelude + script], **pipes)


def test_a_writer_killed_halfway_through_a_file_leaves_the_old_data_and_no_lock(store):
    add(store, closes(1))
    stall = "parquet.write = lambda path, *_: (path.write_bytes(b'PAR1'), print(flush=True), input())\nadd(5)"
    with writer(stall) as process:
        process.stdout.readline()
        assert len(store.read("my/x")) == 1
        process.kill()
    assert len(contents(store.path / "facts")) == 2
    assert add(store, closes(1, 2)) == [(0, 0, 1), (1, 1, 2)]
    assert len(contents(store.path / "facts")) == 1


def test_two_processes_writing_at_once_lose_nothing(store):
    script = "print(flush=True); input()\nfor day in range({}, 40, 2): add(day)"
    with writer(script.format(0)) as even, writer(script.format(1)) as odd:
        for process in (even, odd):
            process.stdout.readline()
        for process in (even, odd):
            print(file=process.stdin, flush=True)
    assert store.read("my/x").period.tolist() == list(range(40))


def test_a_write_that_runs_out_of_room_changes_no_name(store):
    resource = pytest.importorskip("resource")
    add(store, closes(1))
    before, limits = contents(store.path), resource.getrlimit(resource.RLIMIT_FSIZE)
    new = {"my/x": closes(1, 2), "my/large": closes(*np.random.default_rng(0).random(9000))}
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(StoreError, match=r"large\.parquet.*disk has room"):
            store.add(new)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(store.path) == before


def test_a_full_disk_that_shows_only_on_flushing_changes_no_name(store, monkeypatch):
    store.add({"my/x": closes(1), "my/y": closes(1)})
    before, flushed = contents(store.path), set()

    def room_for_one(descriptor):
        flushed.add(os.fstat(descriptor).st_ino)
        if len(flushed) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", room_for_one)
    with pytest.raises(StoreError, match="No space"):
        store.add({"my/x": closes(1, 2), "my/y": closes(1, 2)})
    assert contents(store.path) == before


def test_a_changed_byte_never_gives_other_data(store):
    facts = table((10, 1, 5, 1.5), (10, 2, 6, 2.5), (20, 1, 5, 3.5))
    add(store, facts)
    file, refused = store.file("my/x"), 0
    whole, expected = file.read_bytes(), (rows(facts), [0, 0, 1], [10, 20], facts.info)
    for place in range(0, len(whole), 5):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            read = store.read("my/x")
        except StoreError:
            refused += 1
        else:
            assert (rows(read), read.entity.tolist(), read.entities.tolist(), read.info) == expected
    assert refused > 100


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_bytes(b""),
        lambda file: file.write_bytes(file.read_bytes()[:-20]),
        lambda file: pd.DataFrame({"value": [1]}).to_parquet(file),
        lambda file: pq.write_table(pq.read_table(file).sort_by([("value", "descending")]), file),
    ],
    ids=["empty", "cut short", "foreign", "sorted by another program"],
)
def test_a_damaged_file_is_named_and_the_remedy_works(store, damage):
    add(store, closes(1, 2))
    damage(store.file("my/x"))
    for use in (lambda: store.read("my/x"), lambda: add(store, closes(3))):
        with pytest.raises(StoreError, match=r"x\.parquet is damaged.*--replace"):
            use()
    assert add(store, closes(3), replace=True) == [(0, 0, 3)]


def test_a_pickle_in_the_store_is_not_loaded(store, tmp_path):
    class Marker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "loaded",)

    add(store, closes(1))
    store.file("my/x").write_bytes(pickle.dumps(Marker()))
    with pytest.raises(StoreError):
        store.read("my/x")
    assert not (tmp_path / "loaded").exists()


def test_a_newer_format_is_neither_read_nor_replaced(store, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(parquet, "FORMAT_VERSION", parquet.FORMAT_VERSION + 1)
        store.add({"my/x": closes(1)})
    before = store.file("my/x").read_bytes()
    for use in (lambda: store.read("my/x"), lambda: add(store, closes(2), replace=True)):
        with pytest.raises(StoreError, match="Upgrade quantml"):
            use()
    assert store.file("my/x").read_bytes() == before


@pytest.mark.parametrize("name", ["../x", "a/../../x", "/x", "a\\..\\x", "a//b", "", "a/\0", "x" * 300, None])
def test_a_name_that_could_leave_the_store_is_refused(store, name):
    with pytest.raises(InputError, match="name"):
        store.file(name)


def test_odd_names_stay_inside_the_store_and_come_back_as_they_were(store):
    names = ["C:/x", "~/x", "my/NUL", "my/BRK.B", "my/%2E%2E", "my/.hidden", "my/é *?", "my", "my.parquet/x"]
    store.add(dict.fromkeys(names, closes(1)))
    assert store.names() == sorted(names)
    assert all(store.file(name).resolve().is_relative_to(store.path.resolve()) for name in names)


@pytest.mark.parametrize("twin", ["my/X", "My/y"])
def test_names_that_other_systems_would_confuse_are_refused(store, twin):
    add(store, closes(1))
    with pytest.raises(InputError, match="letter case"):
        store.add({twin: closes(1)})


def test_an_absent_name_is_not_called_damaged(store):
    add(store, closes(1))
    with pytest.raises(UnknownNameError, match="Did you mean 'my/x'"):
        store.read("my/xx")


def test_a_store_of_format_version_1_opens_whole():
    store = Store(Path(__file__).parent / "store_v1")
    assert store.names() == ["my/index.v2", "my/members", "my/returns"]
    assert {store.header(name)["format_version"] for name in store.names()} == {1}
    index, members, returns = map(store.read, store.names())
    assert [
        facts.to_frame().astype(str).to_csv(header=False, index=False).split() for facts in (members, returns)
    ] == [
        ["007,2020-01-02,2020-01-02,1.0", "NA,2020-01-02,2020-01-02,1.0", "NA,2020-03-02,2020-03-02,0.0"],
        ["10001,2020-01,2020-01-31,0.01", "10002,2020-01,2020-01-31,-0.3"],
    ]
    assert (index.freq, rows(index)) == ("Q", [(18352, 18380, 100.5), (18352, 18410, None)])
    assert index.info == Info(**VINTAGES, description="Invented", notes=("A note.",), extra={"code": 5})
    assert returns.info == Info("returns", "close", exits="my/delisting", simulated=True)
    assert returns.entities.tolist() == [10001, 10002]
