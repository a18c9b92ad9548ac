"""Tests of `read_table`: separators, encodings, compression, malformed files, DataFrames and Parquet."""

import bz2
import csv
import gzip
import io
import lzma
import random
import zipfile
from types import SimpleNamespace

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from footfall.core.errors import InputError
from footfall.datasets.parsing import table_reader
from footfall.datasets.parsing.table_reader import read_table

CLEAN_CSV = "user,item,price\n007,NA,1.5\n8,té,\n9,cup,2\n"
EXPECTED_CELLS = {"user": ["007", "8", "9"], "item": ["NA", "té", "cup"], "price": ["1.5", None, "2"]}


@pytest.fixture
def read_content(tmp_path):
    """Return a function that writes a string or bytes to `log.csv` and reads the file with `read_table`."""

    def write_and_read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return write_and_read


def get_cells(table):
    """Return a mapping from each column name of the `SourceTable` `table` to the list of its cells."""
    return pa.Table.from_pandas(table.frame, preserve_index=False).to_pydict()


def make_zip_archive(*member_names):
    """Return the bytes of a ZIP archive in which each member contains `CLEAN_CSV`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in member_names:
            archive.writestr(name, CLEAN_CSV)
    return buffer.getvalue()


FILE_VARIANTS = {
    **{
        f"separator {separator}": CLEAN_CSV.replace(",", separator)
        for separator in (",", ";", "\t", "|", "::", " , ")
    },
    "sep= directive": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "crlf": CLEAN_CSV.replace("\n", "\r\n"),
    "cr": CLEAN_CSV.replace("\n", "\r"),
    "no trailing newline": CLEAN_CSV[:-1],
    "titles": "Sales\nExported, 2024-01-01\n\n" + CLEAN_CSV,
    "padded titles": "Sales,,\nExported,2024-01-01,\n,,\n" + CLEAN_CSV,
    "comma in title": "Sales, all shops\n" + CLEAN_CSV.replace(",", ";"),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n,,\n  \n,,,,\n"),
    "empty columns": CLEAN_CSV.replace("\n", ",,\n"),
    "rows end in a separator": CLEAN_CSV.replace("\n", ",\n").replace("price,", "price"),
    "header ends in a separator": CLEAN_CSV.replace("price", "price,"),
    "concatenated files": CLEAN_CSV.replace("9,", "\ufeffuser,item,price\n9,"),
    "quotes after spaces": CLEAN_CSV.replace("cup", ' "cup"'),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "bz2": bz2.compress(CLEAN_CSV.encode()),
    "xz": lzma.compress(CLEAN_CSV.encode()),
    "zstd": pa.compress(CLEAN_CSV.encode(), "zstd", asbytes=True),
    "zip": make_zip_archive("log.csv", "__MACOSX/._log.csv"),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_parses_to_expected_cells(read_content, variant):
    assert get_cells(read_content(FILE_VARIANTS[variant])) == EXPECTED_CELLS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_non_utf8_encoding_requires_encoding_option(read_content, encoding):
    assert get_cells(read_content(CLEAN_CSV.encode(encoding), encoding=encoding)) == EXPECTED_CELLS
    with pytest.raises(InputError, match=f"line {3 if encoding == 'cp1252' else 1}.*--encoding"):
        read_content(CLEAN_CSV.encode(encoding))


def test_header_option_names_columns_and_keeps_first_row(read_content):
    table = read_content("8,,\n" + CLEAN_CSV.partition("\n")[2], header=list(EXPECTED_CELLS))
    assert get_cells(table)["user"] == ["8", "007", "8", "9"]
    assert table.format_location(0) == "line 1"
    assert get_cells(read_content(CLEAN_CSV, header=list(EXPECTED_CELLS))) == EXPECTED_CELLS
    films = read_content(
        '1::"Heat" (1995), A::Crime|Drama\n2::Up, B::Kids|Comedy\n', header=["id", "title", "tags"]
    )
    assert get_cells(films)["title"] == ['"Heat" (1995), A', "Up, B"]
    with pytest.raises(InputError, match="3 columns, but --header names 2"):
        read_content("1,2,3\n", header=["a", "b"])


def test_separator_detection_ignores_delimiters_inside_cells(read_content):
    assert read_content("id,tags\n1,a|b|c\n2,d|e|f\n").separator == ","
    assert read_content("id;price, EUR\n1;1,5\n2;2,5\n").separator == ";"
    assert get_cells(read_content("item\ncup\npot\n")) == {"item": ["cup", "pot"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "no rows"),
        ("a,b,a\n1,2,3\n", "more than one column named 'a'"),
        ('a,b\n1,"x\ny"\n\n1,2,3\n4,5\n', "line 5: '1,2,3' has 3 cells where 2"),
        ("a,b,c\n1,2,3\n1,2,3\n4,5", "line 4: '4,5' has 2 cells"),
        ("a,b,c\n1,2\n", "line 2: '1,2' has 2 cells"),
        ('a,b,c\n1,2,x\n1,2,"big\n3,4,x\n5,6,y\n', "line 3: a quotation mark"),
        ("u1,2024-01-01\nu2,2024-01-02\n", "line 1.*--header"),
        ("user,price\n1,2,50\n2,3,75\n", "line 2: cell 3 contains '50'"),
        ('{"a": 1, "b": 2}\n', "JSON"),
        (make_zip_archive("[Content_Types].xml", "xl/workbook.xml"), "workbook"),
        (make_zip_archive("a.csv", "b.csv"), "2 files"),
        (gzip.compress(CLEAN_CSV.encode())[:-10], "cannot be read"),
        (",".join(f"c{i}" for i in range(1001)) + "\n" + "1," * 1000 + "1", "limit is 1,000"),
        ("a,b\n" + "x" * 3_000_000, "line 2: the line is longer than"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_file_error_names_file_and_cause(read_content, content, message):
    with pytest.raises(InputError, match=rf"log\.csv.*({message})"):
        read_content(content)


def test_missing_file_and_file_larger_than_memory_are_rejected(read_content, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    monkeypatch.setattr(table_reader.psutil, "virtual_memory", lambda: SimpleNamespace(available=10_000))
    with pytest.raises(InputError, match="free memory"):
        read_content(gzip.compress(CLEAN_CSV.encode() * 1000))


@pytest.mark.parametrize("seed", range(30))
def test_random_files_preserve_cells_and_line_numbers(read_content, seed):
    rng = random.Random(seed)
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=rng.choice(",;\t|"), lineterminator=rng.choice(["\n", "\r\n"]))
    writer.writerows([["Report"]] * rng.randrange(3) + [["id", "note", "more"]])
    cell_values = ["a,b", "a;b", 'say "hi"', "two\nlines", "x|y", "日本", "NA", None]
    expected_rows = []
    expected_locations = []
    for i in range(40):
        writer.writerows([rng.choice([[], ["", "", ""], ["", ""]])] * rng.randrange(2))
        expected_locations.append(f"line {buffer.getvalue().count(chr(10)) + 1}")
        expected_rows.append((str(i), rng.choice(cell_values), rng.choice(cell_values)))
        writer.writerow(expected_rows[-1])
    table = read_content(buffer.getvalue())
    assert list(zip(*get_cells(table).values(), strict=True)) == expected_rows
    assert [table.format_location(i) for i in range(40)] == expected_locations


def test_dataframe_is_not_modified_and_named_index_becomes_column():
    frame = pd.DataFrame({" price ": [1.5, 2.0]}, index=pd.Index([7, 8], name="user"))
    original = frame.copy()
    table = read_table(frame)
    assert get_cells(table) == {"user": [7, 8], "price": [1.5, 2.0]}
    assert (
        str(table.make_error("price", 1, "invalid."))
        == "the DataFrame, row 2, column 'price' ('2.0'): invalid."
    )
    pd.testing.assert_frame_equal(frame, original)


def test_parquet_preserves_large_ids_with_nulls_and_requires_matching_columns(tmp_path):
    for name in ("a", "b"):
        pq.write_table(pa.table({"user": [2**60 + 1, None]}), tmp_path / f"{name}.parquet")
    assert get_cells(read_table(tmp_path / "a.parquet")) == {"user": [2**60 + 1, None]}
    assert get_cells(read_table(tmp_path)) == {"user": [2**60 + 1, None] * 2}
    pq.write_table(pa.table({"item": [1]}), tmp_path / "c.parquet")
    with pytest.raises(InputError, match="different columns"):
        read_table(tmp_path)
