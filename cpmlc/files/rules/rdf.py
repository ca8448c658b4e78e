"""SKOS vocabularies and OWL class hierarchies, in Turtle, N-Triples or RDF/XML.

Only the text at hand is parsed, and by a parser that is named. So nothing is ever fetched: neither
an ``owl:imports``, nor a JSON-LD context, nor an XML entity.
"""

import logging
import re
from collections.abc import Iterator
from itertools import combinations, islice
from xml.sax import SAXParseException

from rdflib import OWL, RDF, RDFS, SKOS, Graph, Literal, URIRef
from rdflib.term import Node

from cpmlc.errors import LimitError, listing
from cpmlc.files.rules.hierarchy import (
    DEFAULT_RELATIONS,
    DISJOINT,
    MAX_EDGES,
    Hierarchy,
    HierarchyOptions,
    Relations,
    relation_name,
)

MAX_RDF_CHARACTERS = 200_000_000

_FOLLOWED = (*DEFAULT_RELATIONS, "broader", "narrower")
_KINDS = (SKOS.Concept, OWL.Class, RDFS.Class)
# Relative URIs resolve against this, and not against the folder that the program runs in.
_BASE = "file:///"
_XML = re.compile(r"\s*<(?:[?!]|[\w:.-]+\s)")

# rdflib logs a traceback for each literal of the wrong type. Those play no part here.
logging.getLogger("rdflib").addHandler(logging.NullHandler())


def parse_rdf(text: str, source: str, options: HierarchyOptions) -> Hierarchy:
    """The concepts and classes by URI. Their notations, names and local names are aliases."""
    hierarchy, relations = Hierarchy(source), Relations(options.relations, _FOLLOWED)
    graph = _graph(text, hierarchy)
    retired = {node for node, flag in graph.subject_objects(OWL.deprecated) if _is_true(flag)}
    declared = {node for kind in _KINDS for node in graph.subjects(RDF.type, kind)}

    def is_label(node: Node) -> bool:
        return isinstance(node, URIRef) and node != OWL.Thing and node not in retired

    for label in sorted(str(node) for node in declared if is_label(node)):
        hierarchy.add_label(label)
    links = {
        (str(one), relation, str(other))
        for one, relation, other in _links(graph, declared)
        if is_label(one) and (is_label(other) or relation == "class expression")
    }
    for one, relation, other in sorted(links):
        if relations.follows(relation):
            child, parent = (other, one) if relation == "narrower" else (one, other)
            hierarchy.add_link(child, relation, parent, None)
    if not hierarchy.labels:
        raise hierarchy.error("there is no SKOS concept and no OWL or RDFS class.")
    relations.report(hierarchy)
    _add_names(graph, hierarchy)
    if retired:
        hierarchy.note(f"skipped deprecated terms ({len(retired):,}).")
    if imports := sorted(map(str, graph.objects(None, OWL.imports))):
        hierarchy.note(f"imports are never followed; give their files too: {listing(imports, 3)}.")
    return hierarchy


def _graph(text: str, hierarchy: Hierarchy) -> Graph:
    if len(text) > MAX_RDF_CHARACTERS:
        limit = f"{MAX_RDF_CHARACTERS:,}"
        raise LimitError(f"{hierarchy.source}: RDF may have at most {limit} characters.")
    xml = _XML.match(text) is not None
    if re.match(r"\s*(?:\[\s*)?\{|\s*(?:Prefix|Ontology)[(:]", text) or (
        xml and not re.search(r"<(?:\w+:)?RDF\b", text)
    ):
        raise hierarchy.error("of RDF and OWL, only Turtle, N-Triples and RDF/XML are read.")
    # XML allows nothing before its declaration. N-Triples is a part of Turtle.
    data, syntax = (text.lstrip(), "xml") if xml else (text + "\n", "turtle")
    try:
        return Graph().parse(data=data, format=syntax, publicID=_BASE)
    except SAXParseException as error:
        cause, line = error.getMessage(), error.getLineNumber()
    except Exception as error:  # rdflib lets through whatever a faulty text makes it raise.
        cause = getattr(error, "_why", None) or str(error)[:200]
        line = getattr(error, "lines", -1) + 1
    raise hierarchy.error(f"this is not {'RDF/XML' if xml else 'Turtle'} ({cause}).", line)


def _links(graph: Graph, declared: set[Node]) -> Iterator[tuple[Node, str, Node]]:
    """What is said of two terms, with the standard name of its relation."""
    for one, predicate, other in graph:
        relation = _relation(predicate)
        if predicate == RDFS.subClassOf and not isinstance(other, URIRef):
            # "Part of some wing" makes wing a parent, as in OBO. Other expressions name none.
            over, filler = (graph.value(other, key) for key in (OWL.onProperty, OWL.someValuesFrom))
            if isinstance(over, URIRef) and isinstance(filler, URIRef):
                yield one, _relation(over), filler
            else:
                yield one, "class expression", other
        elif relation in _FOLLOWED or (one in declared and predicate != RDF.type):
            yield one, relation, other
    for group in graph.subjects(RDF.type, OWL.AllDisjointClasses):
        for members in graph.objects(group, OWL.members):
            for one, other in islice(combinations(graph.items(members), 2), MAX_EDGES + 1):
                yield one, DISJOINT, other


def _add_names(graph: Graph, hierarchy: Hierarchy) -> None:
    names = sorted(
        # English and untagged names come last, and so are the titles.
        ((name.language or "en")[:2] == "en", key == SKOS.prefLabel, str(name), str(node))
        for key in (SKOS.prefLabel, RDFS.label)
        for node, name in graph.subject_objects(key)
        if isinstance(name, Literal) and str(node) in hierarchy.labels
    )
    local = {label: _local_name(label) for label in hierarchy.labels}
    notations = graph.subject_objects(SKOS.notation)
    hierarchy.add_aliases(
        [
            *((f"<{label}>", label) for label in local),
            *((name, label) for label, name in local.items()),
            *sorted((str(notation), str(node)) for node, notation in notations),
            *((name, label) for *_, name, label in names),
        ]
    )
    hierarchy.titles = local | {label: name for *_, name, label in names}


def _relation(predicate: Node) -> str:
    return relation_name(_local_name(str(predicate)))


def _local_name(uri: str) -> str:
    return re.split("[/#]", uri.rstrip("/#"))[-1]


def _is_true(flag: Node) -> bool:
    return str(flag).lower() in ("true", "1")
