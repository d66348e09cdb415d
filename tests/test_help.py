"""`help()` is the reference: every public call explains itself, and its examples run."""

import doctest
import inspect
import re
from annotationlib import Format
from functools import cached_property
from importlib import import_module
from pathlib import Path

import pytest

import hashdb
import hashdb.cluster

PACKAGE = Path(hashdb.__file__).parent
PROPERTIES = (property, cached_property)
MAIN_CALLS = "open create build add upsert update delete get search classify duplicates prune"


def public_members():
    """Every exported name, and what hashdb defines in the exported classes."""
    found = {}
    for module in (hashdb, hashdb.cluster):
        for name in module.__all__:
            found[name] = exported = getattr(module, name)
            for owner in reversed(exported.__mro__) if inspect.isclass(exported) else ():
                for own, member in vars(owner).items():
                    member = getattr(member, "__func__", member)
                    is_call = inspect.isfunction(member) or isinstance(member, PROPERTIES)
                    home = getattr(member, "__module__", None) or owner.__module__
                    if is_call and own[0] != "_" and home.startswith("hashdb."):
                        found[f"{name}.{own}"] = member
    return found


def sections(text):
    parts = re.split(r"^(\w[\w ]+)\n-{3,}\n", text, flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def gaps(member):
    """What the docstring and the signature of a public name leave out."""
    text = inspect.cleandoc(member.__doc__ or "")
    if not text:
        return ["a docstring"]
    is_class, is_property = inspect.isclass(member), isinstance(member, PROPERTIES)
    if is_class and not hasattr(member, "fit"):
        return []  # results and errors, and classes that are made by their class methods
    function = getattr(member, "fget", None) or getattr(member, "func", member)
    signature = inspect.signature(function, annotation_format=Format.STRING)
    missing, found = [], sections(text + "\n")
    if not is_class and signature.return_annotation in ("Any", signature.empty):
        missing.append("a return type")
    if is_property:
        return missing
    entries = re.findall(r"^(\S[^:\n]*)(.*)\n((?: .*\n|\n)+)", found.get("Parameters", ""), re.M)
    described = {
        name: kind + rest for names, kind, rest in entries for name in re.findall(r"\w+", names)
    }
    arguments = [each for name, each in signature.parameters.items() if name not in ("self", "cls")]
    for each in arguments:
        if each.name not in described:
            missing.append(f"the argument {each.name}")
        elif each.default is not each.empty and not re.search(
            "default|optional", described[each.name]
        ):
            missing.append(f"the default of {each.name}")
    if not is_class:
        if signature.return_annotation != "None" and not {"Returns", "Yields"} & found.keys():
            missing.append("the result")
        if arguments and "Raises" not in found:
            missing.append("the errors")
    return missing


@pytest.mark.parametrize("owner", [*hashdb.__all__, *hashdb.cluster.__all__])
def test_every_public_call_explains_itself(owner):
    own = {name: member for name, member in public_members().items() if name.split(".")[0] == owner}
    assert {name: missing for name, member in own.items() if (missing := gaps(member))} == {}


def test_a_thin_docstring_is_found_out():
    def call(x, y=1):
        """Do it.

        Parameters
        ----------
        y : int
            How much.

        Notes
        -----
        None.
        """

    wanted = ["a return type", "the argument x", "the default of y", "the result", "the errors"]
    assert gaps(call) == wanted


@pytest.mark.parametrize("name", MAIN_CALLS.split())
def test_the_main_calls_have_an_example(name):
    assert ">>>" in getattr(hashdb.HashIndex, name).__doc__


@pytest.mark.parametrize(
    "name",
    [
        ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
        for file in sorted(PACKAGE.rglob("*.py"))
        if ">>> " in file.read_text("utf-8")
    ],
)
def test_the_examples_run(name, tmp_path_factory, monkeypatch):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for example in doctest.DocTestFinder().find(import_module(name)):
        if example.examples:
            monkeypatch.chdir(tmp_path_factory.mktemp("example"))
            runner.run(example)
    assert runner.tries and not runner.failures
