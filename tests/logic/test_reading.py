"""Rule and hierarchy files, as they are written and as they are saved."""

import bz2
import gzip
import re
import warnings

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cpmlc import CpmlcError, CpmlcWarning, InputError, RuleSet
from cpmlc.errors import LimitError
from cpmlc.files.rules import hierarchy
from cpmlc.files.rules.formats import FORMATS

OBO = r"""format-version: 1.2

[Term]
id: X:1
name: animal

[Term]
id: X:2 ! a dog
name: dog\, domestic
alt_id: X:20
is_a: X:1 {source="a ! b"} ! animal
relationship: has_part X:3
disjoint_from: X:5

[Term]
id: X:3
name: tail
def: "is_a: X:5" []
relationship: part_of X:20 ! by its old id
is_a: X:4

[Term]
id: X:4
is_obsolete: true
is_a: X:1

[Term]
id: X:5

[Typedef]
id: part_of
is_a: overlaps
"""
PETS = ["dog -> animal", "pug -> dog", "café -> animal"]
# For each format: its usual suffix, a file, and the rules in it.
SAMPLES = {
    "rules": (".rules", "# pets\ndog -> animal\n“pug” -> dog\ncafé -> animal\n", PETS),
    "dimacs": (".cnf", "c pets\np cnf 3 2\n1 -2 0 \n2\n3 0", ["1 or not 2", "2 or 3"]),
    "pishield": (".txt", "y_0 or not y_2\n", ["y_0 or not y_2"]),
    "obo": (".obo", OBO, ['"X:2" -> "X:1"', '"X:3" -> "X:2"', '"X:2" excludes "X:5"']),
    "edges": (".csv", "child,parent\ndog,animal\npug,dog\ncafé,animal\n", PETS),
    "children": (".taxonomy", "Root\tanimal\tplant\nanimal\tdog\ndog\tpug\nanimal\tcafé\n", PETS),
    "json": (".json", '{"animal": {"dog": ["pug"],\n"café": []}}', PETS),
    "rdf": (
        ".ttl",
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n"
        '<x:dog> a skos:Concept ; skos:prefLabel "café"@fr ; skos:broader <x:animal> .\n',
        ['"x:dog" -> "x:animal"'],
    ),
    "paths": (
        ".txt",
        "a > b > x\na > x\n",
        ['"a > b" -> a', '"a > b > x" -> "a > b"', '"a > x" -> a'],
    ),
    "clus": (
        ".arff",
        "@RELATION x\n@Attribute class HIERARCHICAL root/animal,animal/dog,dog/pug,animal/café\n"
        "@data\npug@café\n",
        PETS,
    ),
    "mulan": (
        ".xml",
        '<?xml version="1.0" encoding="utf-8"?>\n<labels><label name="animal">\n'
        '<label name="dog"><label name="pug"/></label><label name="café"/></label></labels>',
        PETS,
    ),
    "audioset": (
        ".json",
        '[{"id": "animal", "name": "Animal", "child_ids": ["dog"]},\n{"id": "dog"}]',
        PETS[:1],
    ),
}
SAVERS = [
    str.encode,
    lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    lambda text: text.encode("utf-16"),
    lambda text: text.encode("cp1252"),
    lambda text: gzip.compress(text.encode()),
    lambda text: bz2.compress(("\n\n" + text).encode()),
]


@pytest.fixture
def write(tmp_path):
    def write(text, name="file.txt"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return write


def formulas(rules):
    return [str(rule.formula) for rule in rules]


@pytest.mark.parametrize("format", FORMATS)
def test_a_format_is_read_however_it_is_named_and_saved(format, write):
    suffix, text, expected = SAMPLES[format]
    for save in SAVERS:
        assert formulas(RuleSet.read(write(save(text), "file" + suffix))) == expected
        assert formulas(RuleSet.read(write(save(text), "nameless"))) == expected
    assert formulas(RuleSet.read(write(text, "misnamed.obo"), format=format)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "dog\tanimal\npug\tdog\ncafé\tanimal\n",
        "dog animal\npug  dog\ncafé animal \n",
        'Pets;;\n\n Parent ;CHILD;Note\nanimal;dog;"two\nlines"\ndog;pug;a, b\nanimal;café;\n;;',
        ",id,parent_id\n0,animal,NULL\n1,dog,animal\n2,pug,dog\n3,café,animal\n4,dog,animal\n",
        "dog,animal,isa\npug,dog,part of\ncafé,animal,IS_A\npug,café,has_part\n",
        "dog|is_a|animal\npug|is_a|dog\ncafé|is_a|animal\nanimal|is_a|animal\n",
        "# Our pets\n#parent\tchild\nanimal\tdog\ndog\tpug\n#cat\tkitten\nanimal\tcafé\n",
    ],
)
def test_edge_lists_as_people_lay_them_out(text, write):
    assert formulas(RuleSet.read(write(text, "pets.csv"))) == PETS


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_an_edge_list_in_a_binary_table(suffix, tmp_path):
    frame, path = pd.DataFrame({"parent": [None, 1, 2], "id": [1, 2, 3]}), tmp_path / f"a.{suffix}"
    (frame.to_excel if suffix == "xlsx" else frame.to_parquet)(path, index=False)
    assert formulas(RuleSet.read(path)) == ["2 -> 1", "3 -> 2"]


def test_an_ontology_says_what_it_followed_and_knows_other_names(write):
    rules = RuleSet.read(write(OBO))
    assert rules.labels == ("X:1", "X:2", "X:3", "X:5") and rules.derived == set(rules.labels)
    assert rules.bind(["X:20", "tail"]).labels[:2] == ("X:2", "X:3")
    assert (rules[0].line, rules[0].comment) == (11, "dog, domestic -> animal")
    assert "followed is_a (1), disjoint_from (1), part_of (1); ignored has_part" in rules.notes[0]
    chosen = RuleSet.read(write(OBO), relations="has_part,partt_of")
    assert formulas(chosen) == ['"X:2" -> "X:3"'] and "Did you mean 'part_of'" in chosen.notes[0]


def test_a_path_goes_by_its_last_name_only_where_that_is_clear(write):
    rules = RuleSet.read(write("1 - Pets > Dog\n2 - Pets > Other\n3 - Toys, games > Other\n"))
    spellings = ["Dog", "1", "Pets>Dog", "Pets/Dog"]
    assert {rules.aliases[name] for name in spellings} == {"Pets > Dog"}
    assert "Other" not in rules.aliases and "Toys, games > Other" in rules.labels


@pytest.mark.parametrize(
    ("declared", "row", "expected"),
    [
        ("1/2,2/3", "1/2", ['"1/2" -> 1', '"2/3" -> 2']),
        ("1/2,2/3", "3", ["2 -> 1", "3 -> 2"]),
        ("1/1,1/2", "", ['"1/1" -> 1', '"1/2" -> 1']),
    ],
)
def test_only_the_content_tells_clus_paths_from_edges(declared, row, expected, write):
    text = f"@relation x\n@attribute class hierarchical {declared}\n@data\n{row}\n"
    assert formulas(RuleSet.read(write(text))) == expected


def test_numbered_labels_take_names_from_a_list_or_a_file(write):
    dimacs, pishield = write("p cnf 3 1\n1 -3 0", "a"), write("0.0 0 :- 2", "b")
    for names in ["x", "y", "z"], write("x\ny\nz\n", "names"):
        rules = RuleSet.read(dimacs, pishield, labels=names)
        assert formulas(rules) == ["x or not z"] * 2 and rules.column_order == ("x", "y", "z")


def test_files_combine_and_may_use_each_other_s_short_names(write):
    files = [write("Pet > Dog\nPet > Cat", "a"), write("Pug,Dog", "b"), write("Pug -> Small", "c")]
    rules = RuleSet.read(files, parent_needs_child=True)
    assert rules == RuleSet.read(*files, parent_needs_child=True)
    assert formulas(rules)[2:] == [
        'Pug -> "Pet > Dog"',
        "Pug -> Small",
        'Pet -> "Pet > Dog" or "Pet > Cat"',
        '"Pet > Dog" -> Pug',
    ]
    assert rules[3].source == f"{files[2]}:1" and "Small" not in rules.derived


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        ("a,b\na,c\nb,d\nb,e\n", "a.csv", "looks like a tree with the parent first"),
        ('<labels><label name="a"/></labels>', "a.xml", "holds no rules"),
        ("", "a.rules", "holds no rules"),
        ("c,a,is_a\nc,b,part_of\nd,c,is_a\na,b,disjoint_from", "a.csv", "never be on: c, d\\."),
    ],
)
def test_a_likely_mistake_gets_a_warning(text, name, message, write):
    with pytest.warns(CpmlcWarning, match=message) as caught:
        RuleSet.read(write(text, name))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("text", "name", "options", "message"),
    [
        ("dog > animal", "a.txt", {}, "line 1, column 5"),
        ("dog -> animal\ncat, animal", "a.txt", {}, "line 2, column 4"),
        ("source,target\na,b", "a.csv", {}, "does not say which way"),
        ("a,b,0.5", "a.csv", {}, "line 1: expected 'child, parent', found 3 columns"),
        ('child,parent,note\na,b,"x\nc,d,y', "a.csv", {}, "line 2: a quote opens a cell"),
        ("child,parent,relation\na,b,eats", "a.csv", {}, "none of its relations is followed"),
        ("a/b\na//c", "a.txt", {}, "line 2: the path 'a//c' has an empty name"),
        ("[Term]\nname: a", "a.obo", {}, "line 1: a [Term] needs one id"),
        ("[Term]\nid: a\nis_a X:1", "a.obo", {}, "line 3: expected 'tag: value'"),
        ('[{"id": 1, "child_ids": [2]}]', "a.json", {}, "no class has that id"),
        ("[" * 100_000, "a.json", {}, "nests too deeply"),
        ('<!DOCTYPE x [<!ENTITY a "b">]><labels/>', "a.xml", {}, "may not declare entities"),
        ("@relation x\n@data", "a.arff", {}, "declares no hierarchy"),
        ("p cnf 3 1\n1 3 0", "a.cnf", {"labels": ["x"]}, "has 3 labels, but only 1 names"),
        ("a -> b", "a.txt", {"exclusive_siblings": True}, "apply to hierarchy files"),
        ("a,b", "a.txt", {"format": "edge"}, "Did you mean 'edges'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_names_the_cause(text, name, options, message, write):
    with pytest.raises(InputError, match=re.escape(message)):
        RuleSet.read(write(text, name), **options)


@pytest.mark.parametrize("limit", ["MAX_LABELS", "MAX_EDGES", "MAX_PATH_DEPTH"])
def test_a_hierarchy_beyond_a_limit_is_refused(limit, write, monkeypatch):
    monkeypatch.setattr(hierarchy, limit, 2)
    with pytest.raises(LimitError, match="more than 2"):
        RuleSet.read(write("a/b/c/d"))


@pytest.mark.parametrize("format", FORMATS)
def test_any_text_gets_a_result_or_one_of_our_errors(format, write):
    suffix, sample, _ = SAMPLES[format]
    pieces = st.sampled_from(re.findall(r"\w+|\W", sample)) | st.text(max_size=3)
    edits = st.tuples(st.integers(0, len(sample)), st.integers(0, 9), st.lists(pieces, max_size=6))

    @settings(max_examples=80)
    @given(st.just(sample) | st.text(), st.lists(edits, max_size=4), st.booleans())
    def check(text, changes, family):
        for at, dropped, inserted in changes:
            text = text[:at] + "".join(inserted) + text[at + dropped :]
        for name in "file" + suffix, "nameless":
            try:
                with warnings.catch_warnings(action="ignore", category=CpmlcWarning):
                    rules = RuleSet.read(write(text, name), parent_needs_child=family)
            except CpmlcError:
                continue
            assert RuleSet.parse(str(rules)) == rules

    check()


@pytest.mark.filterwarnings("ignore:.*7,952 labels lie under two")
@pytest.mark.parametrize(
    ("path", "labels", "rules"),
    [
        ("audioset/ontology.json", 632, 670),
        ("cafa/IDPO_disorder_function.obo", 20, 19),
        ("clus/ImCLEF07A_Test.arff.gz", 96, 88),
        ("clus/cellcycle_FUN.test.arff.gz", 499, 481),
        ("clus/cellcycle_GO.test.arff.gz", 4_125, 5_824),
        ("mulan/hierarchical/hierarchical.xml", 364, 351),
        ("obo/go_2013-07-13.obo.gz", 39_616 - 1_775, 69_380 + 7_984),
        ("obo/goslim_generic.obo", 149, 213),
        ("road_r/constraints.txt", 41, 243),
        ("road_r/pishield_constraints_full_example.txt", 41, 243),
        ("road_r/requirements_dimacs.txt", 41, 243),
    ],
)
def test_public_files_have_their_published_sizes(path, labels, rules, shared):
    read = RuleSet.read(shared / "data" / path)
    assert (len(read.labels), len(read)) == (labels, rules)


def test_the_road_files_differ_in_one_clause(shared):
    def clauses(name):
        rules = RuleSet.read(
            shared / "data/road_r" / name, labels=shared / "data/road_r/labels.txt"
        )
        return {frozenset(rule.formula.parts) for rule in rules}

    dimacs = clauses("requirements_dimacs.txt")
    assert len(dimacs - clauses("pishield_constraints_full_example.txt")) == 1


@pytest.mark.parametrize("name", ["r.cnf", "r.obo", "r.edges", "r.json", "r.ttl", "r.cnf.gz"])
def test_saved_rules_are_read_under_the_name_of_another_format(name, tmp_path):
    rules = RuleSet.parse("dog -> animal\nat most 1 of (dog, cat)")
    with pytest.warns(CpmlcWarning, match="holds the rule language"):
        rules.save(tmp_path / name)
    assert RuleSet.read(tmp_path / name) == rules


def test_rules_are_not_saved_as_a_workbook(tmp_path):
    with pytest.raises(InputError, match="saved as text"):
        RuleSet.parse("dog -> animal").save(tmp_path / "r.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_colon_that_names_a_rule_and_a_column_gets_a_warning(recwarn):
    columns = ["breed:dog", "dog", "animal"]
    RuleSet.parse('pets: dog -> animal\n"breed:dog" -> animal').bind(columns)
    assert not recwarn.list
    with pytest.warns(CpmlcWarning, match='put it in quotes: "breed:dog"'):
        RuleSet.parse("breed:dog -> animal").bind(columns)
