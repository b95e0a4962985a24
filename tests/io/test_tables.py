import gzip

import numpy as np
import pandas as pd
import pytest
import uproot

import cdms_jax as cdms
from cdms_jax import CdmsError

CLEAN = pd.DataFrame(
    {"Row": [3, 14, 15], "PCr40": [1.5e-5, -2.25e-6, 3e-5], "PBamp": [2.5e-7, 3e-7, 1.25e-7], "y": [-29.5, 0.0, -3.969]}
)
TEXT = CLEAN.to_csv(index=False)
HEADER, *ROWS = TEXT.splitlines()


def scan_dump(table):
    rule = "*" * 50
    lines = [
        "* " + " * ".join(f"{value:>9}" for value in row) + " *"
        for row in [table.columns, *table.astype(object).to_numpy()]
    ]
    return "\n".join([rule, lines[0], rule, *lines[1:], rule, f"==> {len(table)} selected entries", ""])


FORMS = {
    "tabs": CLEAN.to_csv(index=False, sep="\t"),
    "decimal_commas": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "quoted_decimal_commas": CLEAN.to_csv(index=False, decimal=","),
    "spaces": CLEAN.to_string(index=False, float_format="{:.6g}".format),
    "byte_order_mark": "\ufeff" + TEXT,
    "windows": TEXT.replace("\n", "\r\n"),
    "old_mac": TEXT.replace("\n", "\r"),
    "no_last_newline": TEXT.strip(),
    "title": "Am-241 scan, y in mm\n\n" + TEXT,
    "padded_title": "Run 7,,,\n,,,\n" + TEXT,
    "excel_separator_line": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "comments": "\n".join(["# PCr40, y", HEADER, ROWS[0], "# moved the source", *ROWS[1:]]),
    "commented_header": "# " + TEXT,
    "empty_rows": "\n".join(["", HEADER, "", ROWS[0], ",,,", "  ", *ROWS[1:], ",,,", ""]),
    "repeated_header": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "spaces_and_case": "\n".join([" ROW , pcR40 ,P B amp, Y", *(row.replace(",", " , ") for row in ROWS)]),
    "unit_in_the_header": TEXT.replace(",y", ",Y (mm)"),
    "title_with_a_quote": '4" crystal, "Am-241"\n' + TEXT,
    "paper_names": TEXT.replace("PC", "C").replace("PB", "B"),
    "index_column": CLEAN.to_csv(),
    "twice_saved_index": CLEAN.to_csv().replace(",Row", "Unnamed: 0,Row"),
    "r_row_names": CLEAN.to_csv(index_label=False),
    "trailing_separators": TEXT.replace("\n", ",\n"),
    "all_quoted": CLEAN.to_csv(index=False, quoting=1),
    "column_order": CLEAN.iloc[:, ::-1].to_csv(index=False),
    "scan_dumps": "root [1] t->Scan()\n" + scan_dump(CLEAN[:1]) + scan_dump(CLEAN[1:][["Row", "y", "PBamp", "PCr40"]]),
}


def assert_clean(path, **settings):
    table = cdms.read_table(path, **settings)
    pd.testing.assert_frame_equal(table, CLEAN, check_like=True, rtol=1e-7, atol=0, check_column_type=False)


@pytest.mark.parametrize("form", FORMS)
def test_resaved_text_reads_as_the_clean_file(tmp_path, form):
    (tmp_path / "a.csv").write_bytes(FORMS[form].encode())
    assert_clean(tmp_path / "a.csv")


def test_gzip_parquet_root_and_other_units(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    CLEAN.astype({"y": "float32"}).set_axis([7, 3, 5]).to_parquet(tmp_path / "a.parquet")
    with uproot.recreate(tmp_path / "a.root") as file:
        file.mktree("events", dict(CLEAN.dtypes)).extend({name: CLEAN[name].to_numpy() for name in CLEAN})
    for name in ("a.csv.gz", "a.parquet", "a.root"):
        assert_clean(tmp_path / name)
    CLEAN.assign(PCr40=CLEAN["PCr40"] * 1e6).to_csv(tmp_path / "us.csv", index=False)
    assert_clean(tmp_path / "us.csv", time_unit="us")


def test_real_scan_dump_is_the_reduced_table(data):
    dump, reduced = (cdms.read_table(data / "umn-scan" / name) for name in ("data_all_v4.txt", "reduced_data.csv"))
    assert len(dump) == 7151
    by = ["y", "Row", "PCstart"]
    np.testing.assert_array_equal(dump[reduced.columns].sort_values(by), reduced.sort_values(by))


def test_marks_for_missing_values_become_nan(tmp_path):
    (tmp_path / "a.csv").write_text("PCr40,y\n-999999,1\n,2\nNaN,3\n#N/A,4\n-9.99999e5,5\n1e-6,6\n")
    assert cdms.read_table(tmp_path / "a.csv")["PCr40"].isna().tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n\n", "no table"),
        (HEADER.encode(), "no rows"),
        (TEXT.encode()[:-20], "fields"),
        (TEXT.replace("3e-05", "oops").encode(), "PCr40 holds 'oops'"),
        (TEXT.replace("PBamp", "cr40").encode(), "more than one column for PCr40"),
        (TEXT.encode("utf-16"), "not UTF-8"),
        (TEXT.replace(".", ",").encode(), "decimal commas"),
        (scan_dump(CLEAN).replace("==> 3", "==> 4").encode(), "says that it has 4"),
        (b"a" * 2**21, "limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(CdmsError, match=f"a.csv: .*{message}"):
        cdms.read_table(tmp_path / "a.csv")


def test_the_same_file_twice_is_refused_under_any_name(tmp_path):
    for name in ("a.csv", "copy.csv"):
        (tmp_path / name).write_text(TEXT)
    with pytest.raises(CdmsError, match="count twice"):
        cdms.read_table([tmp_path / "a.csv", tmp_path / "copy.csv"])


def test_the_same_events_in_two_formats_are_refused(tmp_path):
    CLEAN.to_csv(tmp_path / "a.csv")
    CLEAN.to_parquet(tmp_path / "a.parquet")
    with pytest.raises(CdmsError, match="same events"):
        cdms.read_table([tmp_path / "a.csv", tmp_path / "a.parquet"])


def test_a_label_that_starts_with_a_hash_is_no_comment(tmp_path):
    (tmp_path / "a.csv").write_text("name,y\n#1,0\n# moved the source\n#2,-4\n")
    assert cdms.read_table(tmp_path / "a.csv")["name"].tolist() == ["#1", "#2"]


def test_fuzzed_scan_dumps_give_a_table_or_a_clear_error(tmp_path):
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(400):
        text = list(FORMS["scan_dumps"])
        for place in random.integers(0, len(text), random.integers(1, 6)):
            text[place] = random.choice(["", "*", "\n", '"', "\t", "\0", "e", "9" * 30, "#", ","])
        (tmp_path / "a.txt").write_text("".join(text[: random.integers(1, 2 * len(text))]))
        try:
            outcomes.add(len(cdms.read_table(tmp_path / "a.txt")) > 0)
        except CdmsError as error:
            outcomes.add(str(error).startswith(str(tmp_path)) and "error")
    assert outcomes == {True, "error"}


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_written_table_comes_back_exactly_with_its_record(table, tmp_path, name):
    table["note"] = ["007", "=1+1", 'a,"b"', *["-x"] * (len(table) - 3)]
    cdms.write_table(table, tmp_path / name)
    again = cdms.read_table(tmp_path / name)
    pd.testing.assert_frame_equal(again, table, check_exact=True, check_dtype=False)
    assert again.attrs == table.attrs != {}


def test_damage_among_a_parquet_files_numbers_is_refused(tmp_path):
    path = tmp_path / "a.parquet"
    values = np.random.default_rng(0).normal(size=1000)
    cdms.write_table(pd.DataFrame({"PAr20": values}), path)
    path.write_bytes(path.read_bytes().replace(values[500].tobytes(), bytes(8)))
    with pytest.raises(CdmsError, match=r"a\.parquet: cannot be read .*checksum"):
        cdms.read_table(path)


def test_text_in_a_csv_cannot_become_a_formula(tmp_path):
    cdms.write_table(pd.DataFrame({"=head()": ["=cmd|x", "@a", "-3.5", "+b"], "y": -1.0}), tmp_path / "a.csv")
    raw = pd.read_csv(tmp_path / "a.csv", dtype=str)
    assert raw["'=head()"].tolist() == ["'=cmd|x", "'@a", "-3.5", "'+b"]


def test_pieces_with_different_columns_are_joined(tmp_path):
    cdms.write_table(
        [pd.DataFrame({"id": [1], "y": [2.0]}), pd.DataFrame({"id": ["a"], "x": [3.0]})], tmp_path / "a.parquet"
    )
    expected = pd.DataFrame({"id": ["1", "a"], "y": [2, np.nan], "x": [np.nan, 3]})
    pd.testing.assert_frame_equal(cdms.read_table(tmp_path / "a.parquet"), expected, check_dtype=False)


@pytest.mark.parametrize("note", ["moved\n", "a\n\n# b", '"\n,,,\n"', "1,\n;"])
@pytest.mark.parametrize("write", [cdms.write_table, lambda table, path: table.to_csv(path, index=False)])
def test_a_cell_of_several_lines_loses_no_row(tmp_path, note, write):
    table = CLEAN.assign(note=[note, "plain", "last"], more=[note, note, "last"])
    write(table, tmp_path / "notes.csv")
    assert cdms.read_table(tmp_path / "notes.csv").to_dict() == table.to_dict()


def test_an_inch_mark_may_follow_a_cell_of_several_lines(tmp_path):
    (tmp_path / "inch.csv").write_text('y,note,size\n1,"a\nb",5" pipe\n2,c,d\n')
    assert cdms.read_table(tmp_path / "inch.csv")["size"].tolist() == ['5" pipe', "d"]


def test_a_quote_that_is_never_closed_is_refused(tmp_path):
    (tmp_path / "open.csv").write_text('y,note\n1,"moved\n2,b\n3,c\n')
    with pytest.raises(CdmsError, match=r"open\.csv: has a quote that is not closed"):
        cdms.read_table(tmp_path / "open.csv")


def test_a_named_index_is_written_as_columns(tmp_path):
    cdms.write_table(CLEAN.set_index(["y", "Row"]), tmp_path / "indexed.parquet")
    assert_clean(tmp_path / "indexed.parquet")
    with pytest.raises(CdmsError, match="must be a DataFrame"):
        cdms.write_table(CLEAN["y"], tmp_path / "column.csv")
