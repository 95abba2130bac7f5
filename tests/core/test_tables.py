"""Files as people really save them."""

import csv
import gzip
import json
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from psc_core import PscError, read_corpus, read_predictions, split_of
from psc_core.corpus.reader import read_items
from psc_core.io.table_reader import read_rows

CLEAN = [("007", "Write a; b, c"), ("2024-01-02", 'Say "\u6f6e"\nagain')]
BODY = '007,"Write a; b, c"\n2024-01-02,"Say ""\u6f6e""\nagain"\n'
OBJECTS = [{"id": name, "prompt": text} for name, text in CLEAN]


def items(path, content=None):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(item.id, item.text) for item in read_items(path, "prompt")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", "id,prompt\n" + BODY),
        ("bom.csv", "\ufeffid,prompt\n" + BODY),
        ("case.CSV", " ID,Prompt \n" + BODY),
        ("title.csv", "My prompts\n\nid,prompt\n" + BODY),
        ("empty-rows.csv", "id,prompt\n\n,\n" + BODY + ",\n\n"),
        ("semicolons.csv", "id;prompt\n" + BODY.replace(',"', ';"')),
        ("tabs.tsv", "id\tprompt\n" + BODY.replace(',"', '\t"')),
        ("crlf.csv", "id,prompt\r\n" + BODY.replace('"\n2', '"\r\n2')[:-1] + "\r\n"),
        ("mixed-ends.csv", "id,prompt\r\n" + BODY + "  \r\n"),
        ("spaced.csv", "id, prompt\n" + BODY.replace(',"', ', "')),
        ("zipped.csv.gz", gzip.compress(("id,prompt\n" + BODY).encode(), mtime=0)),
        ("array.json", json.dumps(OBJECTS, indent=2)),
        ("lines [1].jsonl", "\r\n\r\n".join(map(json.dumps, OBJECTS))),
        ("bom.jsonl", "\ufeff" + "\n".join(map(json.dumps, OBJECTS))),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, name, content):
    assert items(tmp_path / name, content) == CLEAN


@pytest.mark.parametrize("name", ["one.csv", "one.txt"])
def test_one_column_of_prose_is_not_split(tmp_path, name):
    content = "prompt\n" * name.endswith("csv") + "Write a; b\nWrite c; d, e\n"
    assert [text for _, text in items(tmp_path / name, content)] == ["Write a; b", "Write c; d, e"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,question\n1,x\n", "needs the column 'prompt', but has: id,question"),
        ("a.jsonl", '{"question": "x"}', "needs the column 'prompt', but has: question"),
        ("a.csv", "id,prompt\n1,x,y\n", "row 1 has 3 values for 2 columns"),
        ("a.csv", "id,prompt\n1,\n", "row 1, column 'prompt' is empty"),
        ("a.csv", "id,prompt\n1,x\n1,y\n", "row 2: an earlier row has the id '1'"),
        ("a.csv", "prompt,Prompt\nx,y\n", "two columns of one name"),
        ("a.csv", "prompt\n\u00e9\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", "prompt\n", "has no rows"),
        ("a.jsonl", '{"prompt": "x"}\n{"prompt":', "Could not read"),
        ("a.jsonl", '{"prompt": ["x"]}', "Input should be a valid string"),
        ("a.parquet", "prompt", "Could not read"),
        ("a.xlsx", "prompt", "Save it as"),
        pytest.param("a.txt", "x" * 1_000_001, "at most 1000000 characters", id="long"),
    ],
)
def test_a_bad_file_names_its_fault(tmp_path, name, content, message):
    with pytest.raises(PscError, match=message) as error:
        items(tmp_path / name, content)
    assert len(str(error.value).splitlines()) <= 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.lists(
        st.text(st.characters(codec="utf-8", exclude_characters="\0")).filter(str.strip), min_size=1
    )
)
def test_any_text_survives_every_format(tmp_path, texts):
    rows = [{"id": f"0{n}", "prompt": text} for n, text in enumerate(texts)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    for name in ("a.json", "a.parquet", "a.csv"):
        assert items(tmp_path / name) == [tuple(row.values()) for row in rows]


def test_rows_without_ids_keep_their_split_wherever_they_stand(tmp_path):
    one, other = items(tmp_path / "a.txt", "x\ny\nx\n"), items(tmp_path / "b.txt", "y\nx\n")
    assert set(other) < set(one)
    assert split_of(one[0][0], 0.33) == split_of(one[2][0], 0.33)


def test_splits_are_stable_and_of_the_stated_size():
    splits = [split_of(str(n)) for n in range(10_000)]
    assert [splits.count(name) for name in ("train", "validation", "test")] == pytest.approx(
        [8000, 1000, 1000], abs=100
    )


def test_a_corpus_from_a_spreadsheet_keeps_its_flags(tmp_path):
    (tmp_path / "a.csv").write_text("prompt,completion,finished\na,b,FALSE\nc,d,\n")
    assert [one.finished for one in read_corpus(tmp_path / "a.csv")] == [False, True]


def test_an_empty_guess_is_a_row_and_a_false_flag_is_no_skip(tmp_path):
    (tmp_path / "a.csv").write_text(
        "example,decoder,text,reference,skipped\n1,d,,NULL,false\n2,d,,r,short\n"
    )
    found = [(one.text, one.reference, one.skipped) for one in read_predictions(tmp_path / "a.csv")]
    assert found == [("", "NULL", None), ("", "r", "short")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("title.csv", "Prompt\nid,prompt\n" + BODY),
        ("padded-title.csv", "Prompt,\n,\nid,prompt\n" + BODY),
        ("bom.json", "\ufeff" + json.dumps(OBJECTS)),
        ("pretty.jsonl", "\n".join(json.dumps(one, indent=1) for one in OBJECTS)),
        ("far.json", json.dumps([{"id": None, "prompt": " " * 200_000}, *OBJECTS])),
    ],
)
def test_titles_pretty_printing_and_long_empty_rows_change_no_row(tmp_path, name, content):
    assert items(tmp_path / name, content) == CLEAN


def test_json_keeps_the_numbers_that_python_writes(tmp_path):
    rows = [{"n": 10**30}, {"n": float("-inf")}, {"n": 0.1}]
    (tmp_path / "a.jsonl").write_text("".join(map(json.dumps, rows)))
    assert [row for _, row in read_rows(tmp_path / "a.jsonl", ["n"])] == rows


def test_a_long_array_on_one_line_is_read_in_flat_memory(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"prompt": "x" * 1000}] * 10_000))
    tracemalloc.start()
    try:
        assert sum(1 for _ in read_rows(tmp_path / "a.json", ["prompt"])) == 10_000
        assert tracemalloc.get_traced_memory()[1] < 10**6
    finally:
        tracemalloc.stop()


def test_nan_is_an_empty_cell(tmp_path):
    with pytest.raises(PscError, match="row 2, column 'prompt' is empty"):
        items(tmp_path / "a.jsonl", '{"id": 1, "prompt": "x"}\n{"id": 2, "prompt": NaN}')
    pq.write_table(pa.table({"id": [float("nan")], "prompt": ["nan"]}), tmp_path / "a.parquet")
    assert items(tmp_path / "a.parquet") == items(tmp_path / "a.txt", "nan")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.tsv",
            'id\tprompt\n1\t"Cut off mid speech\n2\tb\n3\tHe said no"\n',
            "row 1 is ambiguous",
        ),
        ("a.tsv", 'prompt\n"Cut off mid speech\nb\nno"\n', "row 1 is ambiguous"),
        ("a.csv", "Prompt\nmade in May\nid,prompt\n1,x\n", "line 1 and line 3"),
        (
            "a.jsonl",
            '{"prompt": "a"}\n\n{"prompt": "\\ud83d"}\n{"prompt": "b"}',
            "line 3: .*half of",
        ),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b"\n{"prompt": "c"}\n', "line 2"),
        ("a.json", '[{"prompt": "a"},\n{"prompt": "b"}', "expected , or ]"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt": "b", "ids": [1 200]}', "line 2: Expecting ','"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt":\n"b", "c"', "line 3: Expecting ':'"),
        pytest.param("a.jsonl", '{"prompt": ' + "[" * 100_000, "nested too deeply", id="nested"),
        pytest.param(
            "a.json", '{"prompt": "a", "b": ' + "[" * 300 + "]" * 300 + "}", "nested", id="deep"
        ),
    ],
)
def test_an_ambiguous_or_broken_file_says_where_and_why(tmp_path, name, content, message):
    with pytest.raises(PscError, match=message):
        items(tmp_path / name, content)


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.csv.gz", b"prompt\n"), ("a.jsonl.gz", b'{"prompt": "'), ("a.txt.gz", b"")],
)
def test_an_endless_line_is_refused_without_being_read(tmp_path, name, start):
    content = gzip.compress(start) + gzip.compress(b"a" * 10**7) * 300
    tracemalloc.start()
    try:
        with pytest.raises(PscError, match="longer than 32,000,000"):
            items(tmp_path / name, content)
        assert tracemalloc.get_traced_memory()[1] < 3 * 10**8
    finally:
        tracemalloc.stop()


def test_documents_that_share_a_prompt_or_the_stem_of_an_id_are_one_group(tmp_path):
    rows = [
        ("a", "x"),
        ("b", " x "),
        ("c", "y"),
        ("c~2", "z"),
        ("d", "z"),
        ("e", ""),
        ("f", ""),
        ("g", "w"),
    ]
    text = "".join(json.dumps({"id": n, "prompt": p, "completion": "r"}) + "\n" for n, p in rows)
    (tmp_path / "a.jsonl").write_text(text)
    groups = [one.group for one in read_corpus(tmp_path / "a.jsonl")]
    assert [groups.index(one) for one in groups] == [0, 0, 2, 2, 2, 5, 6, 7]
    assert groups[5:] == ["e", "f", "g"]


def test_labels_keep_their_types_and_csv_loses_nothing(tmp_path):
    (tmp_path / "a.csv").write_text(
        "prompt,completion,Hard,n,share,code,version,split\n"
        "a,b,TRUE,1,0.5,007,1.1,dev\nc,d,false,,2,12,1.10,dev\n"
    )
    first, second = (one.labels for one in read_corpus(tmp_path / "a.csv"))
    assert repr(first) == repr(
        {"hard": True, "n": 1, "share": 0.5, "code": "007", "version": "1.1", "label_split": "dev"}
    )
    assert (second["n"], second["code"], second["version"]) == (None, "12", "1.10")
