"""Taxonomies as their makers publish them: tables, nested JSON, SKOS, OWL and OBO."""

import csv
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pandas as pd
import pytest

from cpmlc import InputError, LimitError, RuleSet, repair

PETS = {("dog", "animal"), ("pug", "dog"), ("cat", "animal")}
PREFIXES = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix : <x:pets/> .
"""
RDF_XML = """<?xml version="1.0"?>{}
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"
  xmlns:rdfs="http://www.w3.org/2000/01/rdf-schema#" xmlns:owl="http://www.w3.org/2002/07/owl#">
<owl:Class rdf:about="x:pets/dog"><rdfs:subClassOf rdf:resource="x:pets/animal"/>{}</owl:Class>
</rdf:RDF>"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="tree.csv", /, **options):
        (tmp_path / name).write_text(text, "utf-8")
        return RuleSet.read(tmp_path / name, **options)

    return read


def edges(rules):
    return {(rule.formula.body.name, rule.formula.head.name) for rule in rules}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("level_1,level_2,level_3\nanimal,dog,pug\nanimal,cat,\n", {}),
        ("Our pets\n\nTier 3;Tier 2;TIER 1\npug;dog;animal\n;;\n;cat;animal\n", {}),
        ("Category,Sub-category,Sub-sub-category\nanimal,dog,pug\nanimal,cat,NA\n", {}),
        ("kind,realm,breed\ndog,animal,pug\ncat,animal,\n", {"levels": "realm,kind,breed"}),
        ("animal,dog,pug\nanimal,cat,?\n", {"levels": [0, 1, 2], "unknown": "?"}),
        ("oben,unten\nanimal,dog\ndog,pug\nanimal,cat\n", {"child": "unten", "parent": "oben"}),
        ("animal,dog\ndog,pug\nanimal,cat\n", {"child": 1, "parent": 0}),
        ("id,parent_id\nanimal,-1\ndog,animal\npug,dog\ncat,animal\n", {"unknown": -1}),
        (
            "id,antecedent_name,consequent_name,status\n1,dog,animal,active\n2,pug,dog,Active\n"
            "3,cat,animal,active\n4,cat,dog,deleted\n",
            {},
        ),
        ("Root\tanimal\tplant\nanimal\tdog\tcat\ndog\tpug\n", {}),
        ("animal,dog,cat\ndog,pug\n", {"format": "children"}),
    ],
)
def test_a_table_of_a_taxonomy(text, options, read):
    assert edges(read(text, **options)) == PETS


def test_names_beside_ids_match_columns_and_explain_rules(read):
    text = "Ids\t\tNames\nUnique ID\tParent\tName\n1\t\tanimal\n2\t1\tdog\n3\t1.0\tcat\n"
    rules = read(text, "tree.tsv")
    assert edges(rules) == {("2", "1"), ("3", "1")}
    assert rules.bind(["dog", "animal"]).labels[:2] == ("2", "1")
    assert (rules[0].line, rules[0].comment) == (4, "dog -> animal")
    chosen = read("id,parent,name,nom\n1,,animal,bête\n2,1,dog,chien\n", name="nom")
    assert chosen.aliases == {"bête": "1", "chien": "2"}


def test_a_name_under_two_parents_goes_by_its_path(read):
    rules = read("category,subcategory\npets,other\ntoys,other\ntoys,ball\n")
    assert edges(rules) == {("pets > other", "pets"), ("toys > other", "toys"), ("ball", "toys")}


def test_a_workbook_says_which_sheet_was_read(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "tree.xlsx") as book:
        for title, child in ("old", "cat"), ("new", "dog"):
            frame = pd.DataFrame({"Tier 1": ["animal"], "Tier 2": [child]})
            frame.to_excel(book, sheet_name=title, index=False)
    assert "Read the sheet 'old' of old, new" in "".join(RuleSet.read(path).notes)
    assert edges(RuleSet.read(path, sheet="new")) == {("dog", "animal")}


@pytest.mark.parametrize(
    ("document", "options"),
    [
        ({"animal": ["dog", "cat"], "dog": ["pug"]}, {}),
        ({"animal": {"dog": {"pug": {}}, "cat": None}}, {}),
        ({"name": "animal", "children": [{"name": "dog", "children": ["pug"]}, "cat"]}, {}),
        (
            [{"n": "animal", "kinds": [{"n": "dog", "kinds": [{"n": "pug"}]}, {"n": "cat"}]}],
            {"name": "n", "children": "kinds"},
        ),
        (
            {
                "LabelName": "animal",
                "Subcategory": [
                    {"LabelName": "dog", "Subcategory": [{"LabelName": "pug"}]},
                    {"LabelName": "cat", "Part": [{"LabelName": "tail"}]},
                ],
            },
            {},
        ),
        ([{"id": child, "parent": parent} for child, parent in sorted(PETS)], {}),
    ],
)
def test_nested_json(document, options, read):
    assert edges(read(json.dumps(document, indent=1), "tree.json", **options)) == PETS


def test_skos_concepts_go_by_uri_name_or_notation(read):
    rules = read(
        PREFIXES + ":dog a skos:Concept ; skos:broader :animal ; skos:related :cat ; "
        'skos:notation "1.1" ; skos:prefLabel "Hund"@de, "hound"@en . :dog skos:narrower :pug .',
        "tree.ttl",
    )
    assert edges(rules) == {("x:pets/dog", "x:pets/animal"), ("x:pets/pug", "x:pets/dog")}
    assert {rules.aliases[name] for name in ("dog", "Hund", "hound", "1.1")} == {"x:pets/dog"}
    assert "followed broader (1), narrower (1); ignored related (1)" in rules.notes[0]


def test_owl_classes_with_what_is_left_out(read):
    rules = read(
        PREFIXES + ":dog rdfs:subClassOf :animal, owl:Thing, [ owl:complementOf :plant ] ;"
        " owl:disjointWith :cat . :old owl:deprecated true ; rdfs:subClassOf :dog .",
        "tree.owl",
    )
    assert [str(rule.formula).replace("x:pets/", "") for rule in rules] == [
        '"dog" -> "animal"',
        '"dog" excludes "cat"',
    ]
    assert "ignored class expression (1)" in rules.notes[0] and "deprecated" in rules.notes[1]


def test_the_three_syntaxes_of_rdf_agree(read):
    triple = "<x:pets/dog> <http://www.w3.org/2000/01/rdf-schema#subClassOf> <x:pets/animal> .\n"
    for text in triple, RDF_XML.format("", ""), PREFIXES + ":dog rdfs:subClassOf :animal .":
        assert edges(read(text, "nameless")) == {("x:pets/dog", "x:pets/animal")}


def test_nothing_that_a_file_refers_to_is_fetched(read):
    asked = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/more"
        imports = read(f"{PREFIXES}:a rdfs:subClassOf :b . : owl:imports <{url}> .", "a.ttl")
        entity = f'<!DOCTYPE r SYSTEM "{url}" [<!ENTITY more SYSTEM "{url}">]>'
        assert len(read(RDF_XML.format(entity, "<rdfs:label>&more;</rdfs:label>"), "a.rdf")) == 1
        for name in "a.jsonld", "a.json":
            with pytest.raises(InputError, match="Turtle"):
                read(json.dumps({"@context": url, "@id": "x:a"}), name)
        server.shutdown()
    assert not asked and f"never followed; give their files too: {url}" in imports.notes[-1]


def test_without_rdflib_the_error_names_the_extra(read, monkeypatch):
    monkeypatch.delitem(sys.modules, "cpmlc.files.rules.rdf", raising=False)
    monkeypatch.setitem(sys.modules, "rdflib", None)
    with pytest.raises(InputError, match=re.escape("cpmlc[rdf]")):
        read(PREFIXES, "tree.ttl")


def test_rdf_has_a_limit(read, monkeypatch):
    monkeypatch.setattr("cpmlc.files.rules.rdf.MAX_RDF_CHARACTERS", 100)
    with pytest.raises(LimitError, match="at most 100 characters"):
        read(PREFIXES, "tree.ttl")


def test_a_conditional_edge_of_an_ontology_is_no_implication(read):
    rules = read(
        '[Term]\nid: a\nis_a: b {gci_relation="part_of", gci_filler="taxon"}\nis_a: c\n'
        'relationship: part_of d {cardinality="0"}\nintersection_of: e\n'
        "intersection_of: part_of f\nintersection_of: has_part g\n",
        "terms.obo",
    )
    assert edges(rules) == {("a", "c"), ("a", "e"), ("a", "f")}
    assert "left out conditional edges (2)" in "".join(rules.notes)


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        ("oben,unten\nanimal,dog\nanimal,cat\n", "a.csv", {}, "line 1: 'oben' and 'unten' may be"),
        ("realm,kind,breed\nanimal,dog,pug\n", "a.csv", {}, "line 1: expected 'child, parent'"),
        ("level 1,level 2\nanimal,dog\n,cat\n", "a.csv", {}, "line 3: a level is blank"),
        ("id,parent\na,b\n", "a.csv", {"child": "idd"}, "no column 'idd'. Did you mean 'id'"),
        ("id,parent\na,b\n", "a.csv", {"name": "title"}, "line 1: there is no column 'title'"),
        ('{"a": ["b"],\n"c": ]}', "a.json", {}, "line 2: this is not valid JSON"),
        ('{"n": "a", "kinds": [{"n": "b"}]}', "a.json", {}, "line 1: 'n' should list its children"),
        (PREFIXES + ":a skos:broader :b ;;\n:c", "a.ttl", {}, "this is not Turtle"),
        (RDF_XML.format("", "<open>"), "a.rdf", {}, "line 4: this is not RDF/XML"),
        ("h 1 -2 0\n5 1 0\n", "a.cnf", {}, "line 1: clauses with weights"),
        ("5 1 -2 0\n9 2 0\n", "a.cnf", {}, "may be its weight"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_place_and_the_cause(text, name, options, message, read):
    with pytest.raises(InputError, match=re.escape(message)) as caught:
        read(text, name, **options)
    assert name in str(caught.value)


def test_the_public_taxonomies_have_the_edges_that_plain_code_finds(shared):
    folder = shared / "data/taxonomies"

    def nested(node):
        for child in node.get("Subcategory", []):
            yield child["LabelName"], node["LabelName"]
        for child in node.get("Subcategory", []) + node.get("Part", []):
            yield from nested(child)

    def rows(name):
        return [*csv.reader((folder / name).read_text("utf-8").splitlines(), delimiter="\t")]

    yso, turtle = "http://www.yso.fi/onto/yso/", (folder / "yso-archaeology.ttl").read_text("utf-8")
    expected = {
        "iab_content_3.1.tsv": {(a, b) for a, b, *_ in rows("iab_content_3.1.tsv")[2:] if b},
        "rcv1.taxonomy": {(x, row[0]) for row in rows("rcv1.taxonomy")[1:] for x in row[1:]},
        "open_images_hierarchy.json": {
            *nested(json.loads((folder / "open_images_hierarchy.json").read_text()))
        },
        "yso-archaeology.ttl": {
            (yso + block.split()[0][4:], yso + parent)
            for block in turtle.split("\n\n")
            for line in re.findall("skos:broader .*", block)
            for parent in re.findall(r"yso:(\w+)", line)
        },
    }
    assert [len(pairs) for pairs in expected.values()] == [667, 99, 647, 51]
    for name, pairs in expected.items():
        assert edges(RuleSet.read(folder / name)) == pairs


@pytest.mark.parametrize(
    "text",
    [
        "Tier 1,Tier 3\ncaf\u00e9,dog\ncafe\u0301,cat\n",
        "id,parent,name\n1,n/a,caf\u00e9\n2,1E+00,dog\n3,1.0,cat\n",
    ],
)
def test_a_parent_is_one_label_however_it_was_saved(text, tmp_path):
    (tmp_path / "t.csv").write_text(text, encoding="utf-8")
    rules = RuleSet.read(tmp_path / "t.csv")
    assert (len(rules), len(rules.labels)) == (2, 3)
    assert repair([[0.9, 0.4]], rules, labels=["cat", "caf\u00e9"]).relevant.all()


def test_a_node_without_a_name_is_no_label(read):
    below = '"children": [{"name": "animal", "children": [{"name": "dog"}]}]'
    assert edges(read(f'{{"name": null, {below}}}', "t.json")) == {("dog", "animal")}
    with pytest.raises(InputError, match="line 2: this node has no name"):
        read(f'{{"name": "life", "children": [\n{{{below}}}]}}', "t.json")
