"""Class scores are matched to the classes by name, and by position only where that is safe."""

import pandas as pd
import pytest

from cpmlc.errors import InputError
from cpmlc.files.tables.headings import known_labels
from cpmlc.files.tables.joins import JoinedTable
from cpmlc.files.tables.readers import open_table, read_classes, read_column
from cpmlc.files.tables.schema import Request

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
        ("-1,0,1\n.1,.2,.7\n", [-1, 0, 1]),
        # Names beside their scores, which are in order of score.
        ("__label__fish 0.7 __label__dog 0.2 __label__cat 0.1\n", PETS),
        ("id,found\n1,__label__fish 0.7 __label__dog 0.2 __label__cat 0.1\n", PETS),
        ('{"labels": ["fish", "dog", "cat"], "scores": [0.7, 0.2, 0.1]}\n', PETS),
        ('{"p": [0.2, 0.7, 0.1], "indices": [1, 2, 0]}\n', [0, 1, 2]),
        ("labels,scores\n['fish' 'dog' 'cat'],[0.7 0.2 0.1]\n", PETS),
        ("labels,scores\nfish|dog|cat,.7|.2|.1\n", PETS),
        ("id,label_1,score_1,label_2,score_2,label_3,score_3\n1,fish,.7,dog,.2,cat,.1\n", PETS),
        ("top1;top2;top3;top3_p;top2_p;top1_p\nfish;dog;cat;0,1;0,2;0,7\n", PETS),
        ("label,score,label,score,label,score\nfish,.7,dog,.2,cat,.1\n", PETS),
        ("class1,prob1,class2,prob2,class3,prob3\n3,.7,2,.2,1,.1\n", [1, 2, 3]),
        ("a,fish,.7,dog,.2,cat,.1\n", PETS),
        ("1,fish,dog,cat,.7,.2,.1\n", PETS),
        # True classes beside scores in class order.
        ('{"labels": ["fish"], "scores": [0.1, 0.2, 0.7]}\n', PETS),
        ('{"labels": [0, 0, 1], "scores": [0.1, 0.2, 0.7]}\n', PETS),
        ("label_0,label_1,label_2,score_0,score_1,score_2\n0,0,1,.1,.2,.7\n", [0, 1, 2]),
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
    column = read_column(
        open_table(path, known=known_labels(PETS)), Request(), main.table, ["truth"]
    )
    assert JoinedTable(column, main).values_for(main.whole()).tolist() == ["cat", "dog"]


@pytest.mark.parametrize(
    ("header", "classes"),
    [
        ("no,yes", ["no", "yes"]),
        ("Yes,No", ["yes", "no"]),
        ("False,True", [False, True]),
        ("FALSE,TRUE", [0, 1]),
        ("nein,ja", ["nein", "ja"]),
        ("-1,1", [-1, 1]),
        ("Run 7\nno,yes", ["no", "yes"]),
    ],
)
@pytest.mark.parametrize("step", [1, -1])
def test_a_header_may_look_like_values(tmp_path, header, classes, step):
    source = read(tmp_path, header + "\n0.9,0.1\n0.4,0.6\n", classes[::step])
    assert source.whole().values[:, ::step].tolist() == [[0.9, 0.1], [0.4, 0.6]]


def test_a_first_row_that_may_be_names_or_scores_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="--header or --no-header"):
        read(tmp_path, "0.0,1.0\n0.9,0.1\n", [0, 1])
    assert len(read(tmp_path, "0.0,1.0\n0.9,0.1\n1.0,0.0\n", [0, 1]).whole()) == 3


@pytest.mark.parametrize(
    ("heading", "options", "label"),
    [
        ("p_not_ill", {}, "ok"),
        ("pNonIll", {}, "ok"),
        ("p_not_ill", {"columns": ["p_not_ill"]}, "ok"),
        ("p_not_ok", {}, "ill"),
        ("ill_risk", {}, "ill"),
        ("ok_risk", {"labels": ["ill"], "columns": ["ok_risk"]}, "ill"),
    ],
)
def test_a_lone_column_is_for_the_class_that_its_heading_means(tmp_path, heading, options, label):
    assert read(tmp_path, f"{heading}\n0.3\n", ["ok", "ill"], **options).labels == [label]


def test_a_lone_column_that_may_be_for_either_class_is_refused(tmp_path):
    with pytest.raises(InputError, match="say with --labels which class"):
        read(tmp_path, "ok_risk\n0.3\n", ["ok", "ill"])
    best = '{"label": "ok", "score": 0.75}\n{"label": "ill", "score": 0.875}\n'
    with pytest.raises(InputError, match="--shape lists --columns label,score"):
        read(tmp_path, best, ["ok", "ill"])
    source = read(tmp_path, best, ["ok", "ill"], shape="lists", columns=["label", "score"])
    assert source.whole().dense().tolist() == [[0.75, 0.25], [0.125, 0.875]]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(7, 10, name="id"), pd.RangeIndex(9, 6, -1), pd.Index([7, 9, 8])]
)
@pytest.mark.parametrize("parts", [1, 2])
def test_an_index_in_parquet_identifies_rows(tmp_path, index, parts):
    frame = pd.DataFrame({"0": 0.1, "1": 0.9, "note": "x"}, index=index)
    for part, rows in enumerate([frame] if parts == 1 else [frame[:1], frame[1:]]):
        rows.to_parquet(tmp_path / f"{part}.parquet")
    source = read_classes(open_table(tmp_path), Request(), ["a", "b"])
    assert source.whole().ids.to_pylist() == list(map(str, index))


def test_the_default_index_in_parquet_is_no_column(tmp_path):
    pd.DataFrame({"a": [0.1, 0.2]}).to_parquet(tmp_path / "s.parquet")
    assert open_table(tmp_path / "s.parquet").names == ["a"]


def test_flags_of_two_classes_are_not_taken_for_their_names(tmp_path):
    source = read(tmp_path, "label_0,label_1,score_0,score_1\n1,0,.9,.1\n", [0, 1])
    assert source.whole().dense().tolist() == [[0.9, 0.1]]
    with pytest.raises(InputError, match="may hold flags"):
        read(tmp_path, '{"labels": [1, 0], "scores": [0.9, 0.1]}', [0, 1])
