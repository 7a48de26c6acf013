import re
from collections import defaultdict

from support import ROOT

# clang-format puts both at the start of a line, and indents the types that are nested in others.
NAMESPACE = re.compile(r"namespace ?([\w:]*) \{$")
DEFINITION = re.compile(r"(?:class|struct|union|enum(?: class)?) (?:\[\[\w+\]\] )?([\w:]+)(?: final)?(?: :| \{)")


def linked_types(path):
    """The full names of the types that a file defines outside an unnamed namespace."""
    namespaces = []
    for line in path.read_text().splitlines():
        if opened := NAMESPACE.match(line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif (defined := DEFINITION.match(line)) and all(namespaces):
            yield "::".join([*namespaces, defined[1]])


def test_no_two_types_share_a_name():
    """The linker would silently give both the inline members of one, such as its destructor."""
    files = defaultdict(list)
    for folder in ("core", "cursor", "sinks", "agent"):
        for path in (ROOT / folder).rglob("*.[ch]pp"):
            for name in linked_types(path):
                files[name].append(str(path.relative_to(ROOT)))
    assert files["rowcall::pg::Link"] == ["core/pg/link.hpp"]
    assert {name: paths for name, paths in files.items() if len(paths) > 1} == {}
