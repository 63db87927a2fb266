"""CSV files as people have them."""

import gzip
import re
import tarfile

import pytest

from audit.data.mnist import formats
from tests.data.synthetic import write_csv, write_idx
from tests.data.test_digit_files import identify, refusal

PIXELS = ",".join(f"pixel{n}" for n in range(784))


def each_line(pattern, replacement):
    return lambda text: re.sub(pattern, replacement, text, flags=re.MULTILINE)


label_last = each_line(r"^(\d),(.*)$", r"\2,\1")


def indexed(text):
    rows = (f"{300 + n},{line}" for n, line in enumerate(text.splitlines()))
    return "\n".join([f",label,{PIXELS}", *rows])


FORMS = {
    "plain": str,
    "header": lambda text: f"label,{PIXELS}\n{text}",
    "numbered header": lambda text: ",".join(map(str, range(785))) + "\n" + text,
    "title": lambda text: f"Chiffres écrits{',' * 784}\n\nlabel,{PIXELS}\n{text}",
    "label last": lambda text: f"{PIXELS},Class\n{label_last(text)}",
    "columns reversed": lambda text: "\n".join(
        ",".join(line.split(",")[::-1]) for line in f"label,{PIXELS}\n{text}".splitlines()
    ),
    "index": indexed,
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": each_line(r"\d+", r'"\g<0>"'),
    "floats": each_line(r"\d+", r"\g<0>.0"),
    "crlf and empty cells": lambda text: text.replace("\n", ",\r\n,,,\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
}


@pytest.mark.parametrize(
    ("form", "encoding"),
    [
        *((form, "utf-8") for form in FORMS),
        ("plain", "utf-8-sig"),
        ("tabs", "utf-16"),
        ("title", "cp1252"),
    ],
)
def test_every_form_is_the_same_data(tmp_path, form, encoding):
    write_csv(tmp_path, write_idx(tmp_path / "idx", 10, 3), FORMS[form], encoding=encoding)
    assert identify(tmp_path) == identify(tmp_path / "idx")


def test_other_names_and_gzip(tmp_path):
    write_csv(tmp_path, write_idx(tmp_path / "idx", 3, 3), prefix="")
    (tmp_path / "Train.csv.gz").write_bytes(gzip.compress((tmp_path / "train.csv").read_bytes()))
    (tmp_path / "train.csv").unlink()
    assert identify(tmp_path) == identify(tmp_path / "idx")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each_line(r"^\d,", ""), "line 1 has 784 columns, so it has no labels"),
        (label_last, "labels in the last column"),
        (
            each_line("^2,", "12,"),
            "line 3, column 1 is '12'; a label",
        ),
        (each_line("^0,0,", "0,x,"), "line 1, column 2 is 'x'; a pixel is"),
        (each_line("^1,0,", "1,,"), "line 2, column 2 is ''"),
        (each_line("^1,0,", "1,256,"), "line 2, column 2 is '256'"),
        (each_line("^1,0,", "1,0.5,"), "line 2, column 2 is '0.5'"),
        (lambda text: text[:-20], "line 10 has 775 columns; expected 785"),
        (lambda text: text + "0," * 20_000, "line 11 is longer than"),
        (lambda text: text * 2, "limit of 15 examples"),
        (lambda text: f"label,{PIXELS}", "has no examples"),
        (lambda text: "", "it is empty"),
        (lambda text: "<!DOCTYPE html>" + " " * 100_000, "it is a web page"),
        (lambda text: tarfile.TarInfo("a").tobuf().decode() + text, "Unpack it"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, monkeypatch, change, message):
    monkeypatch.setattr(formats, "MAX_EXAMPLES", 15)
    write_csv(tmp_path, write_idx(tmp_path / "idx", 10, 3), change)
    assert refusal(tmp_path).startswith(f"{tmp_path / 'mnist_train.csv'}: ")
    assert message in refusal(tmp_path)
