"""Every public name has a NumPy-style docstring, and every example in the source runs."""

import doctest
import inspect
import pkgutil
import re
from dataclasses import is_dataclass
from functools import cached_property
from importlib import import_module

import pytest

import sojourn

NOT_THE_PACKAGE = {"benchmarks", "build", "docs", "examples", "tests", "__main__"}


def modules(package):
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if package is not sojourn or found.name not in NOT_THE_PACKAGE:
            yield from modules(import_module(f"{package.__name__}.{found.name}"))


def public_things(module):
    for name in module.__all__:
        thing = getattr(module, name)
        if inspect.ismodule(thing):
            yield from public_things(thing)
        elif inspect.isfunction(thing) or inspect.isclass(thing):
            yield thing


def public_members(owner):
    """Its own methods and properties. One that overrides another library's is documented there."""
    foreign = [base for base in owner.__mro__ if not base.__module__.startswith("sojourn")]
    for name in vars(owner):
        if not name.startswith("_") and not any(hasattr(base, name) for base in foreign):
            member = getattr(owner, name)
            if inspect.isroutine(member) or isinstance(member, property | cached_property):
                yield f"{owner.__name__}.{name}", member


def sections(docstring):
    """The text under each underlined heading."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}$", docstring, flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def documented_names(section):
    headings = re.findall(r"^(\S.*?)(?: : .*)?$", section, re.M)
    return {name.strip("* ") for heading in headings for name in heading.split(",")}


THINGS = {thing.__name__: thing for thing in public_things(sojourn)}
CLASSES = {name: thing for name, thing in THINGS.items() if inspect.isclass(thing)}
MEMBERS = dict(member for owner in CLASSES.values() for member in public_members(owner))
FUNCTIONS = {
    name: thing
    for name, thing in {**THINGS, **MEMBERS}.items()
    if inspect.isfunction(thing) or inspect.ismethod(thing)
}
EXAMPLES = {
    found.name: found
    for module in modules(sojourn)
    for found in doctest.DocTestFinder().find(module)
    if found.examples
}


@pytest.mark.parametrize("name", {**THINGS, **MEMBERS})
def test_it_has_a_docstring(name):
    assert inspect.getdoc({**THINGS, **MEMBERS}[name])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_documents_its_parameters_and_its_result(name):
    signature = inspect.signature(FUNCTIONS[name])
    found = sections(inspect.getdoc(FUNCTIONS[name]) or "")
    parameters = set(signature.parameters) - {"self"}
    assert documented_names(found.get("Parameters", "")) == parameters
    if parameters and signature.return_annotation is not None:
        assert "Returns" in found


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_documents_what_it_is_made_from(name):
    owner = CLASSES[name]
    found = sections(inspect.getdoc(owner) or "")
    documented = documented_names(found.get("Parameters", "") + found.get("Attributes", ""))
    is_record = is_dataclass(owner) or issubclass(owner, tuple)
    if is_record:  # some of its fields may be internal
        assert documented & set(inspect.signature(owner).parameters)
    elif "__init__" in vars(owner) and not getattr(owner, "_is_protocol", False):
        assert documented >= set(inspect.signature(owner.__init__).parameters) - {"self"}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs_as_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(EXAMPLES[name], out=report.append).failed, "".join(report)
