"""The package's modules form layers: none imports one that imports it."""

import ast
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import fastrnn


def import_graph():
    root, paths = Path(fastrnn.__file__).parent, {}
    for folder in [root, *root.iterdir()]:
        for path in folder.glob("*.py" if folder == root else "**/*.py"):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            paths[name.removesuffix(".__init__")] = path, name.rpartition(".")[0]

    def imported_by(path, package):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = resolve_name("." * node.level + (node.module or ""), package)
                for alias in node.names:
                    whole = f"{source}.{alias.name}"
                    if alias.name != "_native":
                        yield whole if whole in paths else source

    return {name: set(imported_by(*place)) for name, place in paths.items()}


def test_there_is_no_import_cycle():
    graph = import_graph()
    assert "fastrnn._call" in graph["fastrnn._api"]
    graphlib.TopologicalSorter(graph).prepare()
