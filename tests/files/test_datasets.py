import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import arff
from sklearn.datasets import load_svmlight_file

from cpmlc import CpmlcWarning, InputError, read_dataset
from cpmlc.errors import LimitError

PETS = """% Pets, with a quirk on nearly every line.
@RELATION 'pets: -C -2'
@Attribute 'weight in kg' NUMERIC % as measured
@attribute colour {red, 'dark, brown', "50%"}
@attribute note string
@attribute 'Swainson\\'s' {0,1}
@attribute tame {yes, no}

@DATA
1.5, red, 'a, b % c', 1, no
?, 'dark, brown', O'Brien, 0, yes  % no weight
{0 3, 1 "50%", 3 ?}, {2}
"""
XML = '<labels><label name="tame"><label name="Swainson\'s"/></label></labels>'
CLUS = "@relation r\n@attribute x numeric\n@attribute class hierarchical {}\n@data\n{}\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, name="pets.arff", **options):
        (tmp_path / name).write_text(text)
        return read_dataset(tmp_path / name, **options)

    return from_text


def sets_of(dataset):
    return [set(dataset.labels.columns[row]) for row in dataset.labels.to_numpy(bool)]


def test_arff_quirks(read):
    pets = read(PETS)
    assert pets.feature_names == ["weight in kg", "colour=red", "colour=dark, brown", "colour=50%"]
    expected = [[1.5, 1, 0, 0], [np.nan, 0, 1, 0], [3, 0, 0, 1]]
    np.testing.assert_array_equal(pets.features.toarray(), expected)
    assert pets.labels["Swainson's"].tolist() == [True, False, pd.NA]
    # The sparse row leaves tame out, which gives it the first declared value.
    assert pets.labels["tame"].tolist() == [False, True, True]
    assert pets.text["note"].tolist()[:2] == ["a, b % c", "O'Brien"]
    assert pets.weights.tolist() == [1, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compression_encoding_and_line_ends_change_nothing(read, tmp_path, encoding):
    path = tmp_path / "saved"
    path.write_bytes(gzip.compress(PETS.replace("\n", "\r\n").encode(encoding)))
    assert read_dataset(path).labels.equals(read(PETS).labels)


def test_mulan_xml_wins_over_the_relation_and_is_matched_by_name(read, tmp_path):
    (tmp_path / "pets.xml").write_text(XML)
    pets = read(PETS.replace("-C -2", "-C 2"), "pets-train.arff")
    assert pets.label_names == ["Swainson's", "tame"]
    assert pets.edges == (("Swainson's", "tame"),)
    assert "pets.xml" in pets.notes[0]


def test_the_xml_of_another_data_set_is_not_taken(read, tmp_path):
    (tmp_path / "pet.xml").write_text(XML)
    assert read(PETS).edges == ()
    assert read(PETS, xml=tmp_path / "pet.xml").edges


@pytest.mark.parametrize("labels", [-1, ["tame"], "tame"])
def test_the_user_may_choose_the_labels(read, labels):
    pets = read(PETS, labels=labels)
    assert pets.label_names == ["tame"]
    assert pets.feature_names[-1] == "Swainson's"


def test_clus_paths_and_edges_get_their_ancestors(read):
    paths = read(CLUS.format("a,a/b,a/b/c,d", "1,a/b/c\n2,a@d"))
    assert sets_of(paths) == [{"a", "a/b", "a/b/c"}, {"a", "d"}]
    edges = read(CLUS.format("root/a,root/d,a/b,d/b", "1,b\n2,d"))
    assert sets_of(edges) == [{"a", "b", "d"}, {"d"}]


def test_libsvm_rows_with_and_without_labels(read):
    data = read("0,2 1:0.5 3:1\n 2:-1e1\n1\n", "rows.txt")
    assert data.features.toarray().tolist() == [[0.5, 0, 1], [0, -10, 0], [0, 0, 0]]
    assert sets_of(data) == [{"0", "2"}, set(), {"1"}]


def test_libsvm_files_of_one_data_set_count_their_features_alike(read):
    train, test = "0 0:1 2:5\n", "1 2:5\n"
    with pytest.warns(CpmlcWarning, match="Pass zero_based=True for it and for the files"):
        read(train, "train.txt")
    rows = [read(text, "rows.txt", zero_based=True).features.toarray() for text in (train, test)]
    assert np.vstack(rows).tolist() == [[1, 0, 5], [0, 0, 5]]
    with pytest.raises(InputError, match="has a feature 0"):
        read(train, "train.txt", zero_based=False)


def test_libsvm_sizes_may_be_stated(read):
    assert read("1 5 4\n0 0:1\n", "rows.txt", zero_based=True).features.shape == (1, 5)
    data = read("1 1:1\n", "rows.txt", labels=["a", "b", "c"], n_features=4)
    assert (data.features.shape, data.label_names, sets_of(data)) == ((1, 4), [*"abc"], [{"b"}])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.5, red", "1.5, rod", "line 10: 'colour' must be one of red"),
        ("1.5, red", "heavy, red", "line 10: 'weight in kg' must be a number"),
        ("1.5, red", "1,5, red", "line 10: the row has 6 values"),
        ("3 ?}", "5 1}", "line 12: there is no attribute 5"),
        ("3 ?}, {2}", "3 1", "line 12: the row opens with {"),
        ("3 ?}", "0 1}", "line 12: attribute 0 has two values"),
        ("{2}", "{-2}", "line 12: the row's weight"),
        ("note string", "note relational", "line 5: .* type 'relational'"),
        ("note string", "colour string", "line 5: .* declared twice"),
        ("@DATA", "", "line 10: expected @attribute or @data"),
        ("-C -2", "", "nothing says which attributes are labels"),
        ("-C -2", "-C 9", "does not fit the 5 attributes"),
        ("-C -2", "-C 1", "'weight in kg' is not binary: it holds the value 1.5"),
        ("{yes, no}", "{yes, no, maybe}", "'tame' is not binary"),
        (PETS[PETS.index("1.5") :], "", "no rows of data"),
    ],
)
def test_faulty_arff_is_refused_with_its_cause(read, old, new, message):
    with pytest.raises(InputError, match=f"pets.arff.*{message}"):
        read(PETS.replace(old, new))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("0 1:1\n0 1:x\n", {}, "line 2: cannot read '1:x'"),
        ("0 1:1 1:2\n", {}, "a feature occurs twice"),
        ("-1 1:1\n", {}, "label numbers from 0"),
        ("2 2 2\n0 1:1\n", {}, "announces 2 rows, and 1 follow"),
        ("2 1:1\n", {"labels": ["a", "b"]}, "need 3 labels"),
        (CLUS.format("a,a/b", "1,a/c"), {}, "line 5: the class 'a/c' is not in"),
    ],
)
def test_other_faulty_files_are_refused(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, "rows.svm", **options)


def test_a_huge_label_number_is_refused_before_it_takes_memory(read):
    with pytest.raises(LimitError, match="more than the limit"):
        read("2000000000 1:1\n", "rows.svm")


def test_a_table_is_no_data_set(read):
    with pytest.raises(InputError, match="neither ARFF"):
        read("a,b\n0,1\n", "labels.csv")


@settings(max_examples=300)
@given(
    st.sampled_from([PETS, CLUS.format("a,a/b", "1,a/b"), "2 3 3\n0,2 1:0.5\n 2:1\n"]),
    st.integers(0, len(PETS)),
    st.integers(0, 4),
    st.text(" \t\n,{}'\"%?@/\\:-019eé²", max_size=4),
)
def test_damaged_files_give_a_data_set_or_our_error(tmp_path_factory, text, at, cut, insert):
    path = tmp_path_factory.getbasetemp() / "damaged.svm"
    at %= len(text)
    path.write_text(text[:at] + insert + text[at + cut :], encoding="utf-8")
    try:
        data = read_dataset(path)
    except InputError as error:
        assert "damaged.svm" in str(error)
    else:
        assert data.features.shape[0] == len(data.labels) > 0


# Rows, features and labels. Long nominal attributes give birds and flags their further columns.
SHAPES = {
    "clus/ImCLEF07A_Test.arff.gz": (1006, 80, 96),
    "clus/ImCLEF07A_Train.arff.gz": (10000, 80, 96),
    "clus/cellcycle_FUN.test.arff.gz": (1281, 77, 499),
    "clus/cellcycle_FUN.train.arff.gz": (1628, 77, 499),
    "clus/cellcycle_GO.test.arff.gz": (1278, 77, 4125),
    "clus/cellcycle_GO.train.arff.gz": (1625, 77, 4125),
    "libsvm/yeast_test.txt.gz": (917, 103, 14),
    "meka/Enron.arff.bz2": (1702, 1001, 53),
    "meka/Music.arff.gz": (592, 71, 6),
    "meka/Music_missing_classes.arff.gz": (592, 71, 6),
    "mulan/birds/birds-test.arff.gz": (323, 271, 19),
    "mulan/birds/birds-train.arff.gz": (322, 271, 19),
    "mulan/emotions/emotions-test.arff.gz": (202, 72, 6),
    "mulan/emotions/emotions-train.arff.gz": (391, 72, 6),
    "mulan/enron/enron-test.arff.gz": (579, 1001, 53),
    "mulan/enron/enron-train.arff.gz": (1123, 1001, 53),
    "mulan/flags/flags-test.arff": (65, 43, 7),
    "mulan/flags/flags-train.arff": (129, 43, 7),
    "mulan/hierarchical/hierarchical-train.arff.gz": (800, 86, 364),
    "mulan/medical/medical-test.arff.gz": (645, 1449, 45),
    "mulan/medical/medical-train.arff.gz": (333, 1449, 45),
    "mulan/tmc2007/tmc2007-500-test.arff.gz": (7077, 500, 22),
    "mulan/tmc2007/tmc2007-500-train.arff.gz": (21519, 500, 22),
    "mulan/yeast/yeast-test.arff.gz": (917, 103, 14),
    "mulan/yeast/yeast-train.arff.gz": (1500, 103, 14),
}


@pytest.mark.parametrize("name", SHAPES)
def test_public_data_sets_have_their_shapes(shared, name):
    data = read_dataset(shared / "data" / name)
    assert (*data.features.shape, data.labels.shape[1]) == SHAPES[name]


def test_solar_flare_is_refused(shared):
    with pytest.raises(InputError, match="'c-class' is not binary"):
        read_dataset(shared / "data/meka/solar_flare.arff")


def test_yeast_equals_what_scipy_and_scikit_learn_read(shared):
    paths = shared / "data/mulan/yeast/yeast-test.arff.gz", shared / "data/libsvm/yeast_test.txt.gz"
    mulan, libsvm = map(read_dataset, paths)
    with gzip.open(paths[0], "rt") as file:
        table = pd.DataFrame(arff.loadarff(file)[0])
    assert np.array_equal(mulan.features, table.iloc[:, :103])
    assert mulan.labels.equals(table.iloc[:, 103:] == b"1")
    features, labels = load_svmlight_file(paths[1], multilabel=True)
    assert np.array_equal(libsvm.features.toarray(), features.toarray())
    assert sets_of(libsvm) == [{str(int(label)) for label in row} for row in labels]
    assert np.array_equal(libsvm.labels, mulan.labels)


def test_enron_has_the_same_label_counts_in_mulan_and_meka(shared):
    parts = [shared / f"data/mulan/enron/enron-{part}.arff.gz" for part in ("train", "test")]
    mulan = pd.concat(read_dataset(part).labels for part in parts)
    meka = read_dataset(shared / "data/meka/Enron.arff.bz2").labels
    assert mulan.sum().to_dict() == meka.sum().to_dict()
