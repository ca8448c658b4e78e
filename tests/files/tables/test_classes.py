"""Class scores are matched to the classes by name, and by position only where that is safe."""

import pytest

from cpmlc.errors import InputError
from cpmlc.files.tables.columns import ColumnTable
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.joins import JoinedTable
from cpmlc.files.tables.labelled import Request
from cpmlc.files.tables.readers import open_table, read_classes

PETS = ["cat", "dog", "fish"]


def read(tmp_path, text, classes, **request):
    (path := tmp_path / "s.txt").write_text(text)
    return read_classes(open_table(path, known=known_labels(classes)), Request(**request), classes)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("id,fish,Cat ,dog,label,x\n1,.7,.1,.2,dog,.5\n", PETS),
        ("p_dog,p_fish,p_cat\n.2,.7,.1\n", PETS),
        ("is_cat,is_dog,is_fish,P(cat),P(dog),P(fish)\n0,1,0,.1,.2,.7\n", PETS),
        (".1,.2,.7\n", PETS),
        ("a,.1,.2,.7\n", PETS),
        (",0,1,2\n0,.1,.2,.7\n", PETS),
        ("0,1,2\n.1,.2,.7\n", [1, 2, 3]),
        ("2.0,0.0,1.0\n.7,.1,.2\n", [0, 1, 2]),
        ("id,class,score\n1,fish,.7\n1,cat,.1\n1,dog,.2\n", PETS),
        ("1,fish,.7\n1,cat,.1\n1,dog,.2\n", PETS),
        ('{"id": 1, "p": {"dog": 0.2, "cat": 0.1, "fish": 0.7}}\n', PETS),
        ("[0.1, 0.2, 0.7]\n", PETS),
    ],
)
def test_scores_come_in_class_order(tmp_path, text, classes):
    source = read(tmp_path, text, classes)
    assert source.labels == list(map(str, classes))
    assert source.whole().dense().tolist() == [[0.1, 0.2, 0.7]]


@pytest.mark.parametrize(
    ("text", "label"),
    [
        (",label,group,prediction\n0,1.0,1.0,0.3\n1,0.0,1.0,0.6\n", "1"),
        ("id,age,risk\n1,40,0.3\n2,50,0.6\n", "1"),
        ("0.3\n0.6\n", "1"),
        ("0.3,1\n0.6,0\n", "1"),
        ("prediction,risk\n0,0.3\n1,0.6\n", "1"),
        ("id,prob_0\na,0.3\nb,0.6\n", "0"),
        ("id,0\na,0.3\nb,0.6\n", "0"),
    ],
)
def test_two_classes_need_only_one_column(tmp_path, text, label):
    source = read(tmp_path, text, [0, 1])
    assert (source.labels, source.whole().values.tolist()) == ([label], [[0.3], [0.6]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat,dgo,fish\n.1,.2,.7\n", "'dog' has no column. Did you mean 'dgo'"),
        ("a,b,c\n.1,.2,.7\n", "--columns"),
        ("a_cat,a_dog,a_fish,b_cat,b_dog,b_fish\n.1,.2,.7,.3,.3,.4\n", "'a_cat' or in .*'b_cat'"),
        (".1,.9\n.2,.8\n", "each of the 3 classes"),
        ("id,class,score\n1,fish,.7\n1,cat,.1\n1,dgo,.2\n", "'dgo' is no class"),
    ],
)
def test_what_cannot_be_matched_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, PETS)


def test_chosen_columns_are_in_class_order(tmp_path):
    source = read(tmp_path, "a,b,c\n.1,.2,.7\n", PETS, columns=["c", "a", "b"])
    assert source.whole().values.tolist() == [[0.7, 0.1, 0.2]]


@pytest.mark.parametrize(
    "text", ["id,y\n2,dog\n1,cat\n", "cat\ndog\n", "truth,n\ncat,5\ndog,6\n", "2,dog\n1,cat\n"]
)
def test_true_classes_match_by_identifier_or_position(tmp_path, text):
    main = read(tmp_path, "id,cat,dog,fish\n1,.1,.2,.7\n2,.1,.2,.7\n", PETS)
    (path := tmp_path / "y.csv").write_text(text)
    column = ColumnTable(
        open_table(path, known=known_labels(PETS)), Request(), main.table, ["truth"]
    )
    assert JoinedTable(column, main).values_for(main.whole()).tolist() == ["cat", "dog"]
