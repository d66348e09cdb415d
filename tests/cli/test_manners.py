"""What holds for all commands: short errors, text that stays text, a light start."""

import os
import pty
import re
import subprocess
import sys
import termios
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from hashdb import HashIndex
from hashdb.cli import main

ROOT = Path(__file__).parents[2]
LAUNCHER = [sys.executable, ROOT / "tools" / "hashdb"]
MARKUP = "<script>alert(1)</script>"


@pytest.mark.parametrize(
    "line, message",
    [
        ("info nowhere", "'hashdb build' or 'hashdb create'"),
        ("ingest nowhere items.parquet", "'hashdb build' or 'hashdb create'"),
        ("build shop items.parquet", "already exists"),
        ("build new missing.npy", "missing.npy: no such file"),
        ("build new shop", "is a folder with no Parquet files"),
        ("build new -", "--format"),
        ("build new items.parquet --id-column name", "no column 'name', only sku"),
        ("build new items.parquet --model items.parquet", "not a hashdb model"),
        ("build new items.parquet --set depth=3", "--set takes"),
        ("build new items.parquet --encoding x", "no encoding"),
        ("train items.parquet queries.npz", "--overwrite"),
        ("report shop items.parquet", "--overwrite"),
        ("export shop items.parquet", "--overwrite"),
        ("export shop rows.npy", "export writes parquet"),
        ("export shop -", "export writes parquet"),
        ("export shop - --format csv.gz", "pipe it"),
        ("ingest shop queries.npz", "has no ids"),
        ("search shop", "in one way"),
        ("search shop --id 7", "id '7' is not in the index"),
        ("search shop --id 007 -k 0", "Invalid value for '-k'"),
        ("search shop --id 007 --radius 1 -k 2", "takes no -k"),
        ("search shop --like 7", "id '7' is not in the index"),
        ("search shop --like 007 --recall 2", "Invalid value for '--recall'"),
        ("search shop --like 007 --within nan", "--within must be a distance"),
        ("search shop --code 00000000 --metric l2", "add --rerank"),
        ("search shop --id 007 --where price=low", "holds float values"),
        ("search shop --id 007 --where price", "NAME=VALUE"),
        ("search shop --id 007 --where {", "not valid JSON"),
        ("delete shop", "either by id or with --where"),
        ("delete shop --where {}", "needs a condition"),
        ("duplicates shop", "--confirm"),
        ("prune shop", "either --bits"),
        ("prune shop --bits 30", "--bits 24 or fewer"),
        ("prune shop --bits 8 --json", "--yes or --dry-run"),
        ("serch shop", "No such command"),
        ("--nothing", "No such option"),
    ],
)
def test_an_error_is_one_line_and_changes_nothing(run, shop, line, message):
    before = sorted(Path().iterdir()), shop.index.stats()
    assert message in run.error(line)
    assert (sorted(Path().iterdir()), shop.index.stats()) == before


def test_check_fails_on_damage(run):
    with HashIndex.create("index", n_bits=64) as index:
        index.add(codes=[bytes(8)], metadata={"note": "a needle"})
    file = Path("index/data.mdb")
    file.write_bytes(file.read_bytes().replace(b"a needle", b"a noodle"))
    assert "damaged" in run.error("check index")


def test_text_is_not_ordered_as_if_it_were_numbers(run, shop):
    shop.index.update("007", metadata={"cost": "$9"})
    assert "holds text" in run.error("get shop --where 'cost<50'")


def test_stored_text_cannot_steer_a_terminal(run, shop):
    note = "\x1b[2Jtwo\nlines é"
    shop.index.update("007", metadata={"note": note, "far": np.inf})
    assert r"\x1b[2Jtwo\nlines é" in run("get shop 007")
    assert run.json("get shop 007")[0]["metadata"].items() >= {"note": note, "far": "inf"}.items()


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(Path(file).read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= set(dict(attributes))

    def handle_data(self, text):
        self.texts.append(text)


def test_the_report_keeps_text_as_text_and_loads_nothing(run, shop):
    with HashIndex.create("<img src=x>", shop.index.model) as index:
        index.add(shop.X, labels=[f"{MARKUP}{n}" for n in shop.rows.kind], metadata={MARKUP: 1})
        curve, short = index.prune(24, dry_run=True).curve, index.prune(8, dry_run=True)
    run("report '<img src=x>' page.html")
    page = Page("page.html")
    assert not {"script", "img", "link"} & set(page.tags)
    assert not {"src", "href"} & page.attributes
    assert {"<img src=x>", f"{MARKUP}3", f"{MARKUP} (int)", f"{curve[7]:.1%}"} <= set(page.texts)
    assert page.tags.count("svg") == 6
    assert {f"{short.neighbours_kept:.0%}", f"{short.collisions_after:.0%}"} <= set(page.texts)


@pytest.mark.parametrize("n_rows, n_bits", [(0, 64), (1, 1), (3, 8), (40, 72)])
def test_small_indexes_can_be_looked_at(run, n_rows, n_bits):
    bits = np.random.default_rng(0).integers(2, size=(n_rows, n_bits))
    with HashIndex.create("index", n_bits=n_bits) as index:
        index.add(codes=np.packbits(bits, axis=1))
    assert re.search(rf"rows +{n_rows}\n", run("info index"))
    run("report index")
    assert "nan" not in re.findall(r"[a-z]+", Path("index.html").read_text("utf-8"))
    assert len(run.json("get index --limit 99")) == n_rows


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hashdb", "search", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=ROOT)
    assert "Usage: hashdb search" in result.stdout
    assert not re.search(r"numpy|pyarrow|msgspec|tqdm|dask", result.stderr)


def test_progress_on_a_terminal_and_silence_on_a_closed_pipe(shop):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    reader, writer = os.pipe()
    os.close(reader)
    command = [*LAUNCHER, "check", "shop"]
    status = subprocess.run(command, stdout=writer, stderr=terminal, check=False).returncode
    os.set_blocking(screen, False)  # so that an empty screen is an error, not a wait
    shown = os.read(screen, 1 << 16).decode()
    for descriptor in (screen, terminal, writer):
        os.close(descriptor)
    assert status == 1
    parts = [part for part in re.split("[\r\n]", shown) if part.strip()]
    assert parts and all(re.match(r"[\w' ]+: +\d+%\|", part) for part in parts)  # bars alone


@pytest.mark.parametrize("name", main.commands)
def test_the_manual_has_every_command_and_option(name):
    manual = "".join(
        (ROOT / "docs" / page).read_text("utf-8") for page in ("command.md", "ingestion.md")
    )
    assert re.search(rf"hashdb {name}\b", manual)
    for option in main.commands[name].params:
        assert not option.opts[0].startswith("-") or re.search(rf"{option.opts[0]}\b(?!-)", manual)
