"""Advice in an error is in the words of whoever called: Python's or the command's."""

import ast
import re
from pathlib import Path

import pytest

import hashdb
from hashdb.cli import main
from hashdb.errors import argument, call, caller_names

PACKAGE = Path(hashdb.__file__).parent


@pytest.mark.parametrize(
    "given, python, flag",
    [
        (["n_bits"], "n_bits=", "--bits"),
        (["n_bits", 16], "n_bits=16", "--bits 16"),
        (["k", 5], "k=5", "-k 5"),
        (["id_column", "sku"], "id_column='sku'", "--id-column sku"),
        (["upsert", True], "upsert=True", "--upsert"),
        (["header", False], "header=False", "--no-header"),
        (["warm_start", False], "warm_start=False", "warm_start=False"),
    ],
)
def test_an_argument_is_spelled_for_its_caller(given, python, flag):
    with caller_names.set(main.python_names()):
        assert argument(*given) == flag
    assert argument(*given) == python


def test_a_call_is_spelled_for_its_caller():
    with caller_names.set(main.python_names()):
        assert (call("vacuum"), call("add_rows")) == ("'hashdb vacuum'", "add_rows()")
    assert call("vacuum") == "vacuum()"


def test_the_library_names_no_flag():
    found = [
        f"{file.relative_to(PACKAGE)}:{node.lineno}"
        for file in PACKAGE.rglob("*.py")
        if "cli" not in file.relative_to(PACKAGE).parts
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and re.search(r"(^|\s)--[a-z]", str(node.value))
    ]
    assert [place for place in found if not place.startswith("errors.py")] == []
